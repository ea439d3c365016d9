//! Sixteen neighbouring lanes write 16 neighbouring weights, which is two whole sectors. They all load the
//! same block, which costs no more sectors than if one did.
//!
//! A byte's two weights are half a block apart, and it is that very order which lets both stores be
//! coalesced.

use compat::BlockQ4_0;
use simt::{Global, GlobalMut, f16_to_f32, kernel, thread};

/// Writes the 32 weights of each of `count` blocks.
#[kernel]
pub fn dequantize(blocks: Global<BlockQ4_0>, weights: GlobalMut<f32>, count: u32) {
    let (index, j) = (thread::index_1d() / 16, thread::index_1d() % 16);
    if index >= count as usize {
        return;
    }
    let block = blocks.load(index);
    let (scale, byte) = (f16_to_f32(block.d), block.qs[j]);
    let weight = |code: u8| scale * (f32::from(code) - 8.0);
    weights.store(32 * index + j, weight(byte & 0xF));
    weights.store(32 * index + j + 16, weight(byte >> 4));
}

/// The thread blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(count: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new((16 * count).div_ceil(128), 128)
}
