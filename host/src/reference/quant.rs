//! Quantizing and dequantizing, a block at a time.

use bytemuck::{bytes_of, cast_slice_mut, pod_read_unaligned};
use compat::{Block, DType, Float, Quantize, f16};
use half::slice::HalfFloatSliceExt;
use kernels::{decodable_formats, encodable_formats, number_formats};
use multiversion::multiversion;
use rayon::prelude::*;

use crate::error::ensure;
use crate::formats::{NUMBERS, dispatch, unsupported};
use crate::{DEQUANTIZABLE_TYPES, QUANTIZABLE_TYPES, Result, host_buffer};

/// Enough that starting a task costs nothing beside it, and whole blocks of every type.
const VALUES_PER_TASK: usize = 1 << 13;

/// The bytes of `values` as `dtype`, one of [`QUANTIZABLE_TYPES`].
pub fn quantize(dtype: DType, values: &[f32]) -> Result<Vec<u8>> {
    let encoder = encodable_formats!(dispatch!(dtype, Q => quantize_as::<Q> as Encoder));
    let encoder = encoder.ok_or_else(|| unsupported("quantize to", dtype, QUANTIZABLE_TYPES))?;
    let (count, unit) = (values.len(), dtype.block_values());
    ensure!(
        count.is_multiple_of(unit),
        Shape,
        "{count} values are not whole {dtype} blocks of {unit}"
    );
    encode(encoder, dtype, values)
}

/// The bytes of `values`, each rounded to the nearest F32, F16, BF16 or F8_E4M3.
pub fn narrow(dtype: DType, values: &[f32]) -> Result<Vec<u8>> {
    let encoder = number_formats!(dispatch!(dtype, T => narrow_to::<T> as Encoder));
    encode(encoder.ok_or_else(|| unsupported("round to", dtype, &NUMBERS))?, dtype, values)
}

/// The values in `bytes`, which are blocks of `dtype`, one of [`DEQUANTIZABLE_TYPES`].
pub fn dequantize(dtype: DType, bytes: &[u8]) -> Result<Vec<f32>> {
    let (decode, block_bytes) = (decoder(dtype)?, dtype.block_bytes());
    let whole = bytes.len().is_multiple_of(block_bytes);
    ensure!(whole, Shape, "{} bytes are not whole {dtype} blocks of {block_bytes}", bytes.len());
    let mut values = host_buffer(bytes.len() / block_bytes * dtype.block_values())?;
    let tasks = bytes.par_chunks(bytes_of_values(dtype, VALUES_PER_TASK));
    let tasks = tasks.zip(values.par_chunks_mut(VALUES_PER_TASK));
    tasks.for_each(|(bytes, values)| decode(bytes, values));
    Ok(values)
}

/// Fills as many blocks as hold the values.
type Encoder = fn(&[f32], &mut [u8]);

fn encode(encoder: Encoder, dtype: DType, values: &[f32]) -> Result<Vec<u8>> {
    let mut bytes = host_buffer(bytes_of_values(dtype, values.len()))?;
    let tasks = bytes.par_chunks_mut(bytes_of_values(dtype, VALUES_PER_TASK));
    let tasks = tasks.zip(values.par_chunks(VALUES_PER_TASK));
    tasks.for_each(|(bytes, values)| encoder(values, bytes));
    Ok(bytes)
}

fn bytes_of_values(dtype: DType, count: usize) -> usize {
    count / dtype.block_values() * dtype.block_bytes()
}

fn quantize_as<Q: Quantize>(values: &[f32], bytes: &mut [u8]) {
    for (values, bytes) in values.as_chunks().0.iter().zip(bytes.chunks_exact_mut(Q::BYTES)) {
        bytes.copy_from_slice(bytes_of(&Q::quantize(values)));
    }
}

fn narrow_to<T: Float>(values: &[f32], bytes: &mut [u8]) {
    for (&value, bytes) in values.iter().zip(bytes.chunks_exact_mut(T::BYTES)) {
        bytes.copy_from_slice(bytes_of(&T::from_f32(value)));
    }
}

/// Fills values from as many blocks as hold them.
type Decoder = fn(&[u8], &mut [f32]);

pub(super) fn decoder(dtype: DType) -> Result<Decoder> {
    if dtype == DType::F16 {
        return Ok(decode_f16);
    }
    let blocks = decodable_formats!(dispatch!(dtype, F => decode::<F> as Decoder));
    let decoder = blocks.or(number_formats!(dispatch!(dtype, T => decode::<T> as Decoder)));
    decoder.ok_or_else(|| unsupported("dequantize", dtype, DEQUANTIZABLE_TYPES))
}

#[multiversion(targets("x86_64+avx2"))]
fn decode<B: Block>(bytes: &[u8], values: &mut [f32]) {
    for (bytes, values) in bytes.chunks_exact(B::BYTES).zip(values.chunks_exact_mut(B::VALUES)) {
        pod_read_unaligned::<B>(bytes).decode(values);
    }
}

/// A CPU converts eight of these with one instruction, which `half` uses for slices.
fn decode_f16(bytes: &[u8], values: &mut [f32]) {
    const AT_ONCE: usize = 256;
    let mut aligned = [f16::ZERO; AT_ONCE];
    for (bytes, values) in bytes.chunks(size_of_val(&aligned)).zip(values.chunks_mut(AT_ONCE)) {
        let halves = &mut aligned[..values.len()];
        cast_slice_mut(halves).copy_from_slice(bytes);
        halves.convert_to_f32_slice(values);
    }
}
