//! The ops of a mixture of experts, but for [the product](crate::Device::matmul_experts).

mod choices;
mod combine;
mod route;

pub use choices::Choices;
pub use route::Routing;

use super::rowwise::checks::{check_apart, require_type};
use crate::error::ensure;
use crate::extent::check_extent;
use crate::tensor::{Rows, Strided};
use crate::{DType, Device, Error, Result, Tensor};

/// An operand whose rows are evenly spaced, as it is and as one matrix.
#[derive(Clone)]
pub struct Matrix {
    pub view: Strided,
    pub rows: Rows,
}

impl Matrix {
    /// `tensor`, if it is of this type, and of this `shape` but for leading extents of 1.
    pub fn new(
        device: &Device,
        tensor: &Tensor,
        dtype: DType,
        shape: &[usize],
        what: &str,
    ) -> Result<Self> {
        require_type(tensor, &[dtype], what)?;
        let (view, found) = (tensor.strided(device, what)?, tensor.shape());
        let (leading, rest) = view.shape.split_at(4 - shape.len());
        let fits = rest == shape && leading.iter().all(|&extent| extent == 1);
        ensure!(fits, Shape, "{what} has shape {found:?}, but must have {shape:?}");
        let rows = view
            .as_rows()
            .ok_or_else(|| Error::Shape(format!("the rows of {what} must be evenly spaced")))?;
        [rows.count, rows.columns].into_iter().try_for_each(check_extent)?;
        Ok(Self { view, rows })
    }

    /// Fails if this output shares memory with any of the `inputs`.
    pub fn check_apart<'a>(&self, inputs: impl IntoIterator<Item = &'a Self>) -> Result<()> {
        check_apart(&self.view, inputs.into_iter().map(|input| &input.view))
    }
}
