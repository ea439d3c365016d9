//! The recurrent layers. All their floats are F32s.

mod convolution;
mod launch;
mod scan;

pub use convolution::Convolution;
use kernels::recurrent::Floats;
use simt::space::Output;

use super::rowwise::checks::any_layout;
use crate::error::ensure;
use crate::extent::check_extent;
use crate::tensor::Strided;
use crate::{DType, Device, Result, Tensor};

/// `tensor`, if it is `device`'s and holds F32s in this `shape`, but for leading extents of 1.
fn operand(device: &Device, tensor: &Tensor, shape: [usize; 4], what: &str) -> Result<Strided> {
    let (view, found) = (any_layout(device, tensor, &[DType::F32], what)?, tensor.shape());
    let wanted = &shape[shape[..3].iter().take_while(|&&extent| extent == 1).count()..];
    ensure!(view.shape == shape, Shape, "{what} must have shape {wanted:?}, not {found:?}");
    shape.into_iter().try_for_each(check_extent).map(|()| view)
}

/// It repeats along each dimension in which it has one value. The result points into its memory, but doesn't keep that alive.
fn input(view: &Strided) -> Floats {
    let stride =
        |d: usize| if view.shape[d] == 1 { 0 } else { (view.strides[d] / size_of::<f32>()) as u64 };
    Floats { start: view.region.global(), strides: [0, 1, 2, 3].map(stride) }
}

fn output(view: &Strided) -> Floats<Output> {
    Floats { start: view.region.global_mut(), strides: input(view).strides }
}
