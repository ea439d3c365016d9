//! Quantizing one tensor, and refusing values that its blocks can't hold.

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use qgemm::gguf::TensorView;
use qgemm::{DType, Device, reference};

use crate::compute;
use crate::finite::{first_non_finite, position, require_finite};
use crate::memory::reserved;

/// The floats of `tensor` as blocks of `dtype`. `progress` advances by the bytes that are read.
pub fn quantized(
    device: &Device,
    tensor: TensorView<'_>,
    dtype: DType,
    progress: &ProgressBar,
) -> Result<Vec<u8>> {
    let count: usize = tensor.shape().iter().product();
    let mut all_blocks = reserved(count / dtype.block_values() * dtype.block_bytes())?;
    for (first, bytes) in compute::chunks(tensor) {
        let bytes = &*bytes?;
        let values = as_f32(tensor.dtype(), bytes)?;
        require_finite(&values, first, tensor.shape())?;
        let blocks = compute::quantize(device, &values, dtype)?;
        // A scale or a minimum that has overflowed makes every value of its block infinite or NaN.
        if let Some(block_start) = first_non_finite(&reference::dequantize(dtype, &blocks)?) {
            let position = position(first + block_start, tensor.shape());
            let block = &values[block_start..][..dtype.block_values()];
            let largest = block.iter().map(|value| value.abs()).fold(0.0, f32::max);
            bail!(
                "the block at {position:?} reaches a magnitude of {largest:e}, \
                 which overflows the f16 scale of {dtype}"
            );
        }
        all_blocks.extend(blocks);
        progress.inc(bytes.len() as u64);
    }
    Ok(all_blocks)
}

fn as_f32(dtype: DType, bytes: &[u8]) -> Result<Vec<f32>> {
    Ok(match dtype {
        DType::F64 => bytes.as_chunks().0.iter().map(|&x| f64::from_le_bytes(x) as f32).collect(),
        _ => reference::dequantize(dtype, bytes)?,
    })
}
