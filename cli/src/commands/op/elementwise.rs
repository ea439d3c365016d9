//! Arithmetic, conversion and activations.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use qgemm::{Activation, DType, Device, Tensor};

use super::array::Array;
use super::session::{Files, Session};

#[derive(clap::Args)]
pub struct Binary {
    #[command(flatten)]
    files: Files,

    /// It and X are broadcast together, as in NumPy
    #[arg(value_name = "OTHER.npy")]
    other: PathBuf,
}

type BinaryOp = fn(&Device, &Tensor, &Tensor, &mut Tensor) -> qgemm::Result<()>;

impl Binary {
    pub fn run(&self, session: &mut Session, op: BinaryOp) -> Result<()> {
        let x = session.input(&self.files.x)?;
        let (x, other) = together(x, session.input(&self.other)?)?;
        session.compute_like(&x, &self.files.output, |device, y| op(device, &x.tensor, &other, y))
    }
}

/// `x` in the shape of the result, and `other` as a tensor that repeats over it.
fn together(x: Array, other: Array) -> Result<(Array, Tensor)> {
    let shape = x.broadcast_with_all([&other])?;
    Ok((x.expanded(&shape)?, other.repeating_over(&shape, 0)?))
}

#[derive(clap::Args)]
pub struct Scale {
    #[command(flatten)]
    files: Files,

    /// What X is multiplied by
    #[arg(long, default_value_t = 1.0, allow_hyphen_values = true)]
    factor: f32,

    /// What is added then
    #[arg(long, default_value_t = 0.0, allow_hyphen_values = true)]
    shift: f32,
}

impl Scale {
    pub fn run(&self, session: &mut Session) -> Result<()> {
        let x = session.input(&self.files.x)?;
        session.compute_like(&x, &self.files.output, |device, y| {
            device.scale(&x.tensor, self.factor, self.shift, y)
        })
    }
}

#[derive(clap::Args)]
pub struct Convert {
    #[command(flatten)]
    files: Files,

    /// F16 or F32 [default: that of X]
    #[arg(long = "type", value_name = "TYPE")]
    dtype: Option<DType>,
}

impl Convert {
    pub fn run(&self, session: &mut Session) -> Result<()> {
        let x = session.input(&self.files.x)?;
        let dtype = self.dtype.unwrap_or(x.tensor.dtype());
        let can_save = matches!(dtype, DType::F16 | DType::F32);
        ensure!(can_save, "an .npy file can't hold {dtype} values; the choices are F16 and F32");
        let mut y = session.output(&self.files.output, dtype, &x.shape)?;
        session.compute(|device| Ok(device.copy(&x.tensor, &mut y)?))
    }
}

#[derive(clap::Args)]
pub struct Activate {
    #[command(flatten)]
    files: Files,

    /// Add this to X first
    #[arg(long, value_name = "B.npy")]
    bias: Option<PathBuf>,
}

impl Activate {
    pub fn run(&self, session: &mut Session, activation: Activation) -> Result<()> {
        let x = session.input(&self.files.x)?;
        let (x, bias) = match session.optional(&self.bias)? {
            Some(bias) => together(x, bias).map(|(x, bias)| (x, Some(bias)))?,
            None => (x, None),
        };
        session.compute_like(&x, &self.files.output, |device, y| match &bias {
            Some(bias) => device.activate_biased(activation, &x.tensor, bias, y),
            None => device.activate(activation, &x.tensor, y),
        })
    }
}

#[derive(clap::Args)]
pub struct Gated {
    #[command(flatten)]
    files: Files,

    /// What the activation is multiplied by [default: the second half of each row of X]
    #[arg(value_name = "UP.npy")]
    up: Option<PathBuf>,
}

impl Gated {
    pub fn run(&self, session: &mut Session, activation: Activation) -> Result<()> {
        let x = session.input(&self.files.x)?;
        let (x, up) = match session.optional(&self.up)? {
            Some(up) => together(x, up)?,
            None => halves(x)?,
        };
        session.compute_like(&x, &self.files.output, |device, y| {
            device.activate_gated(activation, &x.tensor, &up, y)
        })
    }
}

/// The first half of each row, and the second.
fn halves(x: Array) -> Result<(Array, Tensor)> {
    let (last, width) = (x.tensor.shape().len() - 1, x.extent(0));
    ensure!(width.is_multiple_of(2), "{} has rows of {width}, which have no halves", x.name);
    let (first, second) =
        (x.tensor.narrow(last, 0..width / 2)?, x.tensor.narrow(last, width / 2..width)?);
    Ok((
        Array { tensor: first, shape: [x.leading(1), &[width / 2]].concat(), name: x.name },
        second,
    ))
}
