//! Compute the same causal attention, with a block's queries sharing tiles of keys and values in shared
//! memory. Each thread stops at a different key, but all must come to the same barriers.

use core::array::from_fn;

use compat::f16;
use simt::approx::exp;
use simt::{Global, GlobalMut, Shared, f16_to_f32, fma, kernel, shared_array, thread};

/// `out = softmax(q · kᵀ / 8) · v`, where all four have a row of 64 for each of the `tokens`.
#[kernel]
pub fn flash_tiles(
    q: Global<f16>,
    k: Global<f16>,
    v: Global<f16>,
    out: GlobalMut<f32>,
    tokens: u32,
) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(tokens: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
