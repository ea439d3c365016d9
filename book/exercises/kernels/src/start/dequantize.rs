//! Turn Q4_0 blocks back into f32s. The stores are seven times the bytes of the loads, so they are what
//! must be coalesced.

use compat::BlockQ4_0;
use simt::{Global, GlobalMut, f16_to_f32, kernel, thread};

/// Writes the 32 weights of each of `count` blocks.
#[kernel]
pub fn dequantize(blocks: Global<BlockQ4_0>, weights: GlobalMut<f32>, count: u32) {
    // Your kernel goes here.
}

/// The thread blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(count: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
