//! The arguments of a matmul, checked, and seen as a batch of products of matrices.

use compat::DType;
use kernels::matmul::float::warp_per_row::Batch;

use super::MatmulOptions;
use super::fused::Fused;
use super::operands::Destination;
use crate::device::{Plan, Region};
use crate::error::ensure;
use crate::extent::check_extent;
use crate::formats::{FLOATS, require};
use crate::tensor::{Rows, Strided};
use crate::{Activation, Device, Result, Tensor, Weight};

/// Tensors that belong to one device, and whose types, shapes and memory fit together.
pub struct Call {
    /// All four are `[B₁, B₂, M, …]`.
    x: Strided,
    y: Strided,
    gate: Option<Strided>,
    residual: Option<Strided>,
    bias: Option<Rows>,
    activation: Option<Activation>,
    w: Strided,
    /// Along each of the two dimensions, how many neighbouring products share their weights.
    sharers: [usize; 2],
    pub fused: Fused,
}

impl Call {
    pub fn new(
        device: &Device,
        x: &Tensor,
        w: &Weight,
        y: &Tensor,
        options: &MatmulOptions,
    ) -> Result<Self> {
        require(
            "multiply activations in",
            x.dtype(),
            &[DType::F32, DType::F16, DType::BF16, DType::Q8_1],
        )?;
        require("write a product as", y.dtype(), &FLOATS)?;
        let sharers = check_shapes(x.shape(), w.shape(), y.shape())?;
        let output = y.strided(device, "y")?;
        let input = |tensor: &Tensor, what: &str, may_be_y: bool| {
            let input = tensor.strided(device, what)?;
            let is_apart = !input.may_overlap(&output) || may_be_y && input.is_same_view(&output);
            ensure!(is_apart, Invalid, "the output overlaps {what}");
            Ok(input)
        };
        let fused = |tensor: &Option<Tensor>, what: &str, shape: &[usize], may_be_y: bool| {
            let Some(tensor) = tensor else { return Ok(None) };
            require(format_args!("take {what} in"), tensor.dtype(), &FLOATS)?;
            let found = tensor.shape();
            ensure!(found == shape, Shape, "{what} has shape {found:?}, but must have {shape:?}");
            input(tensor, what, may_be_y).map(Some)
        };
        let weights = w.tensor().strided(device, "the weight")?;
        ensure!(
            !weights.region.overlaps(&output.region),
            Invalid,
            "the output overlaps the weight"
        );
        let mut call = Self {
            x: input(x, "x", false)?,
            w: weights,
            gate: fused(&options.gate, "the gate", y.shape(), true)?,
            residual: fused(&options.residual, "the residual", y.shape(), true)?,
            bias: fused(&options.bias, "the bias", &[w.rows()], false)?
                .map(|bias| bias.matrix([0, 0])),
            activation: options.activation,
            y: output,
            sharers,
            fused: Fused::default(),
        };
        if !w.is_batch() {
            call.join_batches();
        }
        call.fused = Fused::new(device, &options.fused, &call.x, w, &call.y)?;
        let can_fuse = || device.can_fuse(x.dtype(), call.tokens(), w);
        ensure!(call.fused.is_empty() || can_fuse(), Unsupported, "this matmul can't be fused");
        [call.tokens(), w.rows(), w.columns()].into_iter().try_for_each(check_extent)?;
        Ok(call)
    }

    /// With one matrix of weights, a batch is just more tokens, provided that they are evenly spaced.
    fn join_batches(&mut self) {
        let all =
            [Some(&mut self.x), Some(&mut self.y), self.gate.as_mut(), self.residual.as_mut()];
        let joined: Option<Vec<_>> =
            all.into_iter().flatten().map(|tensor| Some((tensor.as_rows()?, tensor))).collect();
        for (rows, tensor) in joined.into_iter().flatten() {
            (tensor.shape, tensor.strides[2]) = ([1, 1, rows.count, rows.columns], rows.stride);
        }
    }

    pub fn keep_in(&self, plan: &mut Plan<'_>) {
        let tensors =
            [&self.x, &self.y, &self.w].into_iter().chain(&self.gate).chain(&self.residual);
        tensors
            .map(|tensor| &tensor.region)
            .chain(self.bias.iter().map(|bias| &bias.region))
            .chain(self.fused.regions())
            .for_each(|region| plan.keep(region));
    }

    pub fn is_empty(&self) -> bool {
        self.y.is_empty()
    }

    /// Those of one product.
    pub fn tokens(&self) -> usize {
        self.x.shape[2]
    }

    /// Each product's activations, the index of its weights, and its outputs.
    pub fn products(&self) -> impl Iterator<Item = (Rows, [usize; 2], Destination)> {
        let [outer, inner, ..] = self.x.shape;
        (0..outer * inner).map(move |product| {
            let index = [product / inner, product % inner];
            let [gate, residual] =
                [&self.gate, &self.residual].map(|tensor| Some(tensor.as_ref()?.matrix(index)));
            let y = Destination {
                rows: self.y.matrix(index),
                bias: self.bias.clone(),
                activation: self.activation,
                gate,
                residual,
                exceeds_f16: None,
            };
            (self.x.matrix(index), [0, 1].map(|d| index[d] / self.sharers[d]), y)
        })
    }

    /// The batch as the `float` kernel takes it in one launch, if it can.
    pub fn whole_batch(&self) -> Option<WholeBatch> {
        let most = simt::LaunchConfig::MAX_GRID.0[1] as usize;
        let is_simple =
            self.x.dtype == DType::F32 && self.gate.is_none() && self.residual.is_none();
        (is_simple && self.x.shape[0].max(self.x.shape[1]) <= most).then(|| WholeBatch {
            counts: [0, 1].map(|d| self.x.shape[d] as u32),
            batches: [0, 1].map(|d| Batch {
                sharers: self.sharers[d] as u64,
                x_stride: self.x.strides[d] as u64,
                w_stride: self.w.strides[d] as u64,
                y_stride: self.y.strides[d] as u64,
            }),
            regions: [&self.x, &self.w, &self.y].map(|tensor| tensor.region.clone()),
        })
    }
}

/// What leads from a batch's first product to the others.
pub struct WholeBatch {
    pub counts: [u32; 2],
    pub batches: [Batch; 2],
    /// All of `x`, `w` and `y`.
    pub regions: [Region; 3],
}

/// Returns how many neighbouring products share their weights.
fn check_shapes(x: &[usize], w: &[usize], y: &[usize]) -> Result<[usize; 2]> {
    let extent =
        |shape: &[usize], from_end: usize| shape.iter().rev().nth(from_end).copied().unwrap_or(1);
    let (n, k) = (extent(w, 1), extent(w, 0));
    ensure!(
        x.last() == Some(&k),
        Shape,
        "x has shape {x:?}, but a weight of shape {w:?} needs rows of {k} values"
    );
    let expected = [&x[..x.len() - 1], &[n]].concat();
    ensure!(
        y == expected,
        Shape,
        "y has shape {y:?}, but x {x:?} times a weight {w:?} gives {expected:?}"
    );
    let sharers = |from_end| {
        let (products, matrices) = (extent(x, from_end), extent(w, from_end));
        let divides = products.is_multiple_of(matrices);
        ensure!(
            divides,
            Shape,
            "x {x:?} has a batch of {products}, which the {matrices} of a weight {w:?} don't divide"
        );
        Ok(products / matrices.max(1))
    };
    Ok([sharers(3)?, sharers(2)?])
}
