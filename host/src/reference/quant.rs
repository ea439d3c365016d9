//! Quantizing and dequantizing, a block at a time.

use bytemuck::{bytes_of, pod_read_unaligned};
use compat::{Block, DType, Float, Quantize};
use kernels::{decodable_formats, encodable_formats, float_formats};
use rayon::prelude::*;

use crate::error::ensure;
use crate::formats::{FLOATS, dispatch, unsupported};
use crate::{DEQUANTIZABLE_TYPES, QUANTIZABLE_TYPES, Result, host_buffer};

/// The bytes of `values` as `dtype`, one of [`QUANTIZABLE_TYPES`].
pub fn quantize(dtype: DType, values: &[f32]) -> Result<Vec<u8>> {
    let bytes = encodable_formats!(dispatch!(dtype, Q => quantize_as::<Q>(values)));
    bytes.ok_or_else(|| unsupported("quantize to", dtype, QUANTIZABLE_TYPES))?
}

fn quantize_as<Q: Quantize>(values: &[f32]) -> Result<Vec<u8>> {
    let (blocks, rest) = values.as_chunks();
    ensure!(
        rest.is_empty(),
        Shape,
        "{} values are not whole {} blocks of 32",
        values.len(),
        Q::DTYPE
    );
    let mut bytes = host_buffer(blocks.len() * Q::BYTES)?;
    let pairs = blocks.par_iter().zip(bytes.par_chunks_mut(Q::BYTES));
    pairs.for_each(|(values, bytes)| bytes.copy_from_slice(bytes_of(&Q::quantize(values))));
    Ok(bytes)
}

/// The bytes of `values`, each rounded to the nearest F32, F16 or BF16.
pub fn narrow(dtype: DType, values: &[f32]) -> Result<Vec<u8>> {
    let bytes = float_formats!(dispatch!(dtype, T => narrow_to::<T>(values)));
    bytes.ok_or_else(|| unsupported("round to", dtype, &FLOATS))?
}

fn narrow_to<T: Float>(values: &[f32]) -> Result<Vec<u8>> {
    let mut bytes = host_buffer(values.len() * T::BYTES)?;
    let pairs = values.par_iter().zip(bytes.par_chunks_mut(T::BYTES)).with_min_len(4096);
    pairs.for_each(|(&value, bytes)| bytes.copy_from_slice(bytes_of(&T::from_f32(value))));
    Ok(bytes)
}

/// The values in `bytes`, which are blocks of `dtype`, one of [`DEQUANTIZABLE_TYPES`].
pub fn dequantize(dtype: DType, bytes: &[u8]) -> Result<Vec<f32>> {
    const BLOCKS_PER_TASK: usize = 256;
    let (decode, block_bytes, block_values) =
        (decoder(dtype)?, dtype.block_bytes(), dtype.block_values());
    let whole = bytes.len().is_multiple_of(block_bytes);
    ensure!(whole, Shape, "{} bytes are not whole {dtype} blocks of {block_bytes}", bytes.len());
    let mut values = host_buffer(bytes.len() / block_bytes * block_values)?;
    let tasks = bytes
        .par_chunks(BLOCKS_PER_TASK * block_bytes)
        .zip(values.par_chunks_mut(BLOCKS_PER_TASK * block_values));
    tasks.for_each(|(bytes, values)| decode(bytes, values));
    Ok(values)
}

/// Fills values from as many blocks as hold them.
type Decoder = fn(&[u8], &mut [f32]);

pub(super) fn decoder(dtype: DType) -> Result<Decoder> {
    let blocks = decodable_formats!(dispatch!(dtype, F => decode::<F> as Decoder));
    let decoder = blocks.or(float_formats!(dispatch!(dtype, T => decode::<T> as Decoder)));
    decoder.ok_or_else(|| unsupported("dequantize", dtype, DEQUANTIZABLE_TYPES))
}

fn decode<B: Block>(bytes: &[u8], values: &mut [f32]) {
    for (bytes, values) in bytes.chunks_exact(B::BYTES).zip(values.chunks_exact_mut(B::VALUES)) {
        let block: B = pod_read_unaligned(bytes);
        for (index, value) in values.iter_mut().enumerate() {
            *value = block.value(index);
        }
    }
}
