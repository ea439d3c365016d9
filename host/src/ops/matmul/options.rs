//! What a matmul can do besides multiplying.

use super::MatmulKernel;
use super::fused::FusedOptions;
use crate::{Activation, Tensor};

/// How [`Device::matmul_with`](crate::Device::matmul_with) departs from
/// [`Device::matmul`](crate::Device::matmul). In whatever order they are set, the result is
///
/// `y = activation(x · wᵀ + bias) · gate + residual`
///
/// computed in f32 and rounded once. The tensors may each be F32, F16 or BF16.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct MatmulOptions {
    pub(super) kernel: Option<MatmulKernel>,
    pub(super) bias: Option<Tensor>,
    pub(super) activation: Option<Activation>,
    pub(super) gate: Option<Tensor>,
    pub(super) residual: Option<Tensor>,
    pub(crate) fused: FusedOptions,
}

impl MatmulOptions {
    /// Runs `kernel` rather than the one that would be chosen.
    pub fn kernel(self, kernel: MatmulKernel) -> Self {
        Self { kernel: Some(kernel), ..self }
    }

    /// Adds `bias`, of shape `[N]`, to each token's outputs.
    pub fn bias(self, bias: &Tensor) -> Self {
        Self { bias: Some(bias.clone()), ..self }
    }

    /// Applies `activation` to each output.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// Multiplies by `gate`, which has the shape of `y` and may be `y` itself. With an activation, this
    /// is SwiGLU or GEGLU.
    pub fn gate(self, gate: &Tensor) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }

    /// Adds `residual`, which has the shape of `y` and may be `y` itself.
    pub fn residual(self, residual: &Tensor) -> Self {
        Self { residual: Some(residual.clone()), ..self }
    }
}
