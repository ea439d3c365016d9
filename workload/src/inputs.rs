//! Seeded inputs. Zeros would hide wrong indices, and can run faster than real data.

use std::f32::consts::TAU;

use compat::{DType, gguf};
use fastrand::Rng;
use qgemm::{Error, Result, host_buffer, reference};
use rayon::prelude::*;

/// Items that share a generator. Being fixed, it keeps results apart from the number of threads.
const CHUNK: usize = 1 << 14;

fn generator(seed: u64, chunk: usize) -> Rng {
    Rng::with_seed(Rng::with_seed(seed).u64(..) ^ Rng::with_seed(!(chunk as u64)).u64(..))
}

/// `count` values from the standard normal distribution.
pub fn gaussian(count: usize, seed: u64) -> Result<Vec<f32>> {
    let mut values = host_buffer(count)?;
    values.par_chunks_mut(CHUNK).enumerate().for_each(|(chunk, values)| {
        let mut rng = generator(seed, chunk);
        // The Box–Muller transform.
        values.fill_with(|| (-2.0 * (1.0 - rng.f32()).ln()).sqrt() * (TAU * rng.f32()).cos());
    });
    Ok(values)
}

/// A matrix of any size, whose blocks are drawn at random from the [sample](gguf::sample)'s.
pub fn real_weights(dtype: DType, shape: [usize; 2], seed: u64) -> Result<Vec<u8>> {
    drawn_from(&sample_bytes(dtype)?, dtype, &shape, seed)
}

/// A tensor of any shape, whose blocks are drawn at random from those of `sample`.
pub fn drawn_from(sample: &[u8], dtype: DType, shape: &[usize], seed: u64) -> Result<Vec<u8>> {
    let no_matrix = || Error::Shape(format!("no {dtype} matrix has shape {shape:?}"));
    let (bytes, size) = (dtype.bytes_for_shape(shape).ok_or_else(no_matrix)?, dtype.block_bytes());
    let mut weights = host_buffer(bytes)?;
    weights.par_chunks_mut(CHUNK * size).enumerate().for_each(|(chunk, blocks)| {
        let mut rng = generator(seed, chunk);
        for block in blocks.chunks_mut(size) {
            block.copy_from_slice(&sample[rng.usize(..sample.len() / size) * size..][..size]);
        }
    });
    Ok(weights)
}

fn sample_bytes(dtype: DType) -> Result<Vec<u8>> {
    let sample = gguf::sample();
    let floats = || reference::dequantize(DType::F16, sample.tensor("f16")?.data());
    Ok(match dtype {
        DType::F32 | DType::BF16 | DType::F8_E4M3 => reference::narrow(dtype, &floats()?)?,
        _ => sample.tensor(&dtype.name().to_lowercase())?.data().to_vec(),
    })
}
