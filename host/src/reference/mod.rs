//! Every op as plain Rust on rayon: the oracle that kernels are checked against, and what the `cpu`
//! device runs. It works on packed host slices, whose bytes need no alignment. The ops that have no
//! function here are reached through that device.

mod accuracy;
mod activation;
pub(crate) mod attention;
pub(crate) mod experts;
mod function;
mod matmul;
mod quant;
pub(crate) mod recurrent;
pub(crate) mod rowwise;

pub use accuracy::Accuracy;
pub use activation::activate;
pub(crate) use attention::attention;
pub use function::{apply, combine};
pub use matmul::matmul;
pub use quant::{dequantize, narrow, quantize};

/// The `value` of each index below `count`, or an error rather than an abort if there is no room.
pub(crate) fn host_buffer_from<T: bytemuck::Zeroable>(
    count: usize,
    value: impl Fn(usize) -> T,
) -> crate::Result<Vec<T>> {
    let mut values = crate::host_buffer(count)?;
    values.iter_mut().enumerate().for_each(|(index, place)| *place = value(index));
    Ok(values)
}
