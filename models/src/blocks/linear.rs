//! A matrix and its bias.

use qgemm::{Device, MatmulOptions, Result, Tensor, Weight};

use super::ensure;

/// `x · weightᵀ + bias`.
#[derive(Clone, Debug)]
pub struct Linear {
    weight: Weight,
    bias: Option<Tensor>,
}

impl Linear {
    /// From a matrix `[outputs, inputs]`, and a bias `[outputs]` if there is one.
    pub fn new(weight: Weight, bias: Option<Tensor>) -> Result<Self> {
        let (shape, outputs) = (weight.shape(), weight.rows());
        ensure!(shape.len() == 2, "the weight must be one matrix, not a batch {shape:?}");
        if let Some(found) = bias.as_ref().map(Tensor::shape) {
            ensure!(found == [outputs], "the bias has shape {found:?}, but must have [{outputs}]");
        }
        Ok(Self { weight, bias })
    }

    pub(crate) fn inputs(&self) -> usize {
        self.weight.columns()
    }

    pub(crate) fn outputs(&self) -> usize {
        self.weight.rows()
    }

    /// One matmul, which adds the bias and does all that is `fused` before it stores a result.
    pub(crate) fn forward(
        &self,
        device: &Device,
        x: &Tensor,
        fused: MatmulOptions,
        y: &mut Tensor,
    ) -> Result<()> {
        device.matmul_with(x, &self.weight, y, &self.bias.iter().fold(fused, MatmulOptions::bias))
    }
}
