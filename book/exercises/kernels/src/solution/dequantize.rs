//! A byte's two weights are half a block apart.

use compat::BlockQ4_0;
use simt::{Global, GlobalMut, f16_to_f32, kernel, thread};

/// Launch a block of 16 threads for each block of weights: a thread for each byte.
#[kernel]
pub fn dequantize(blocks: Global<BlockQ4_0>, weights: GlobalMut<f32>) {
    let (index, j) = (thread::block_idx_x(), thread::thread_idx_x());
    let block = blocks.load(index);
    let (scale, byte) = (f16_to_f32(block.d), block.qs[j as usize]);
    let weight = |code: u8| scale * (f32::from(code) - 8.0);
    weights.store(32 * index + j, weight(byte & 0xF));
    weights.store(32 * index + j + 16, weight(byte >> 4));
}
