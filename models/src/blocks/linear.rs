//! A matrix and its bias.

use qgemm::op_graph::{OpGraph, View};
use qgemm::{Result, Tensor, Weight};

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

    pub(crate) fn apply(&self, graph: &mut OpGraph, x: View) -> View {
        let product = graph.matmul(x, &self.weight);
        let bias = self.bias.as_ref().map(|bias| graph.pin(bias));
        bias.map_or(product, |bias| graph.add(product, bias))
    }
}
