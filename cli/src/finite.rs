//! Finding infinities and NaNs, which quantizing would turn into ordinary-looking codes.

use anyhow::{Result, bail};

/// Fails unless `values` are all finite. They start at flat index `first` of an array of `shape`.
pub fn require_finite(
    values: &[impl Copy + Into<f32>],
    first: usize,
    shape: &[usize],
) -> Result<()> {
    let Some(index) = first_non_finite(values) else { return Ok(()) };
    let (position, value) = (position(first + index, shape), values[index].into());
    bail!("the value at {position:?} is not a finite f32 ({value})")
}

/// The index of the first infinity or NaN.
pub fn first_non_finite(values: &[impl Copy + Into<f32>]) -> Option<usize> {
    values.iter().position(|&value| !value.into().is_finite())
}

/// The coordinates of `flat_index` in an array of `shape`, in C order.
pub fn position(mut flat_index: usize, shape: &[usize]) -> Vec<usize> {
    let mut coordinates = vec![0; shape.len()];
    for (coordinate, extent) in coordinates.iter_mut().zip(shape).rev() {
        *coordinate = flat_index % extent;
        flat_index /= extent;
    }
    coordinates
}
