//! Checking an op's inputs against what it writes.

use compat::DType;

use crate::error::ensure;
use crate::formats::{FLOATS, require};
use crate::tensor::Strided;
use crate::{Device, Result, Tensor};

/// Kernels count rows in 31 bits, which lets them divide by multiplying.
pub const MAX_ROWS: usize = i32::MAX as usize;

/// An operand that has passed its checks, and that inputs must keep out of.
pub struct Output<'a> {
    device: &'a Device,
    name: &'static str,
    shape: &'a [usize],
    pub view: Strided,
}

impl<'a> Output<'a> {
    pub fn new(device: &'a Device, tensor: &'a Tensor, name: &'static str) -> Result<Self> {
        Self::of_types(device, tensor, &FLOATS, name)
    }

    pub fn of_types(
        device: &'a Device,
        tensor: &'a Tensor,
        types: &[DType],
        name: &'static str,
    ) -> Result<Self> {
        require_type(tensor, types, name)?;
        Ok(Self { device, name, shape: tensor.shape(), view: device_rows(device, tensor, name)? })
    }

    /// An input of the same shape, which may be the output itself.
    pub fn input(&self, tensor: &Tensor, what: &str) -> Result<Strided> {
        let (name, ours, theirs) = (self.name, self.shape, tensor.shape());
        ensure!(ours == theirs, Shape, "{what} has shape {theirs:?}, but {name} has {ours:?}");
        self.repeated(tensor, what)
    }

    /// An input that repeats to fill the output's shape, and may be the output itself.
    pub fn repeated(&self, tensor: &Tensor, what: &str) -> Result<Strided> {
        let input = floats(self.device, tensor, what)?;
        ensure!(
            divides(&input.shape, &self.view.shape),
            Shape,
            "{what} has shape {:?}, which can't be repeated to fill {:?}",
            tensor.shape(),
            self.shape
        );
        check_same_or_apart((&self.view, self.name), (&input, what))?;
        Ok(input)
    }

    /// An optional input of `length` floats in one row.
    pub fn vector(
        &self,
        tensor: Option<&Tensor>,
        length: usize,
        what: &str,
    ) -> Result<Option<Strided>> {
        let Some(tensor) = tensor else { return Ok(None) };
        let (vector, shape) = (floats(self.device, tensor, what)?, tensor.shape());
        let fits = vector.shape == [1, 1, 1, length];
        ensure!(fits, Shape, "{what} must have shape [{length}], not {shape:?}");
        self.check_apart(&vector, what)?;
        Ok(Some(vector))
    }

    /// An integer for each of `rows`, as an array whose rows are one number. Only the first two of its
    /// dimensions may repeat.
    pub fn indices(
        &self,
        tensor: &Tensor,
        types: &[DType],
        rows: [usize; 3],
        what: &str,
    ) -> Result<Strided> {
        self.device.check_owns(what, tensor.device())?;
        require_type(tensor, types, what)?;
        let mut indices = tensor.layout();
        self.check_apart(&indices, what)?;
        indices.shape.rotate_left(1);
        indices.strides.rotate_left(1);
        let [.., count, outermost] = indices.shape;
        ensure!(
            outermost == 1 && count == rows[2] && divides(&indices.shape, &rows),
            Shape,
            "{what} have shape {:?}, but one is needed for each of {:?}",
            tensor.shape(),
            &rows[rows[..2].iter().take_while(|&&extent| extent == 1).count()..]
        );
        Ok(indices)
    }

    pub fn check_apart(&self, input: &Strided, what: &str) -> Result<()> {
        ensure!(!self.view.may_overlap(input), Invalid, "{} overlaps {what}", self.name);
        Ok(())
    }
}

/// A thread reads a value before it writes the same one, but others run in no order.
pub fn check_same_or_apart(
    (output, name): (&Strided, &str),
    (input, what): (&Strided, &str),
) -> Result<()> {
    ensure!(
        output.is_same_view(input) || !output.may_overlap(input),
        Invalid,
        "{name} overlaps {what}, but is not the same view of it"
    );
    Ok(())
}

/// `tensor`, if it is `device`'s and has packed rows of plain numbers.
pub fn floats(device: &Device, tensor: &Tensor, what: &str) -> Result<Strided> {
    require_type(tensor, &FLOATS, what)?;
    device_rows(device, tensor, what)
}

/// `tensor`, if it is `device`'s and has one of these types. Its strides may be anything, but its rows not too many.
pub fn any_layout(
    device: &Device,
    tensor: &Tensor,
    types: &[DType],
    what: &str,
) -> Result<Strided> {
    device.check_owns(what, tensor.device())?;
    require_type(tensor, types, what)?;
    with_few_rows(tensor.layout(), what)
}

/// Fails unless `input` can be repeated to fill `output`.
pub fn check_periods(input: &Strided, output: &Strided, what: &str) -> Result<()> {
    let (part, whole) = (input.shape, output.shape);
    ensure!(
        divides(&part, &whole),
        Shape,
        "{what} has shape {part:?}, which can't be repeated to fill {whole:?}"
    );
    let fits = [1, whole[3]].contains(&part[3]) || whole[3] <= MAX_ROWS;
    ensure!(
        fits,
        Shape,
        "an operand can repeat along rows of at most {MAX_ROWS} values, not {}",
        whole[3]
    );
    Ok(())
}

/// Fails if `output` shares memory with any of the `others`.
pub fn check_apart<'a>(
    output: &Strided,
    others: impl IntoIterator<Item = &'a Strided>,
) -> Result<()> {
    let overlaps = others.into_iter().any(|other| other.may_overlap(output));
    ensure!(!overlaps, Invalid, "an output overlaps another operand");
    Ok(())
}

/// A NaN fails too.
pub fn check_epsilon(epsilon: f32) -> Result<()> {
    let is_valid = epsilon >= 0.0;
    ensure!(is_valid, Invalid, "epsilon must be zero or more, not {epsilon}");
    Ok(())
}

pub fn require_type(tensor: &Tensor, types: &[DType], what: &str) -> Result<()> {
    require(format_args!("take {what} as"), tensor.dtype(), types)
}

/// `tensor`, if it is `device`'s and has packed rows, not too many.
pub fn device_rows(device: &Device, tensor: &Tensor, what: &str) -> Result<Strided> {
    with_few_rows(tensor.strided(device, what)?, what)
}

fn with_few_rows(view: Strided, what: &str) -> Result<Strided> {
    let rows: usize = view.shape[..3].iter().product();
    ensure!(
        rows <= MAX_ROWS || view.is_empty(),
        Shape,
        "{what} has {rows} rows, but can have at most {MAX_ROWS}"
    );
    Ok(view)
}

/// Whether each of `parts` goes a whole number of times into its partner among `wholes`.
pub fn divides(parts: &[usize], wholes: &[usize]) -> bool {
    parts.iter().zip(wholes).all(|(&part, whole)| whole.is_multiple_of(part))
}
