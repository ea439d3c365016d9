//! Ops on arrays in the host's memory: upload, compute, download.

use std::borrow::Cow;

use anyhow::Result;
use qgemm::gguf::TensorView;
use qgemm::{DType, Device, MatmulKernel, MatmulOptions, Tensor, Weight};
use workload::{download, poisoned_output};

/// How many values are converted at a time, which bounds the device's memory. Blocks don't depend
/// on one another, so a chunk needs to be whole blocks of every type, but not whole rows.
const CHUNK_VALUES: usize = 1 << 20;

/// The bytes of `tensor` in chunks, each with the flat index of its first value.
pub fn chunks(tensor: TensorView<'_>) -> impl Iterator<Item = (usize, Result<Cow<'_, [u8]>>)> {
    let dtype = tensor.dtype();
    let chunk_bytes = CHUNK_VALUES / dtype.block_values() * dtype.block_bytes();
    (0..).step_by(CHUNK_VALUES).zip(tensor.read_chunks(chunk_bytes).map(|chunk| Ok(chunk?)))
}

/// The bytes of `values` as blocks of `dtype`.
pub fn quantize(device: &Device, values: &[f32], dtype: DType) -> Result<Vec<u8>> {
    let shape = [values.len()];
    let mut blocks = device.zeros(dtype, &shape)?;
    device.quantize(&device.upload(values, &shape)?, &mut blocks)?;
    Ok(blocks.to_bytes()?)
}

/// The values in `bytes`, which are blocks of `dtype`.
pub fn dequantize(device: &Device, bytes: &[u8], dtype: DType) -> Result<Vec<f32>> {
    let shape = [bytes.len() / dtype.block_bytes() * dtype.block_values()];
    let (mut blocks, mut values) =
        (device.zeros(dtype, &shape)?, device.zeros(DType::F32, &shape)?);
    blocks.write_bytes(bytes)?;
    device.dequantize(&blocks, &mut values)?;
    Ok(values.to_vec()?)
}

/// `x · wᵀ` for a matrix `x`, by `kernel` or else by the one that the library chooses.
pub fn matmul(x: &Tensor, w: &Weight, kernel: Option<MatmulKernel>) -> Result<Vec<f32>> {
    let mut y = poisoned_output(x, w.rows())?;
    x.device().matmul_with(x, w, &mut y, &matmul_options(kernel))?;
    Ok(download(&y)?)
}

/// Options that ask for `kernel`, or leave the choice to the library.
pub fn matmul_options(kernel: Option<MatmulKernel>) -> MatmulOptions {
    kernel.map_or_else(MatmulOptions::default, |kernel| MatmulOptions::default().kernel(kernel))
}
