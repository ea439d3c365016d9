//! Compute *causal* attention for one head of 64 channels: query `i` sees the keys 0 to `i`. Give each
//! query a warp, and go through its keys at most twice. Scores can be far too large or too small for `exp`.

use compat::f16;
use simt::approx::exp;
use simt::{Global, GlobalMut, f16_to_f32, kernel, thread, warp};

/// `out = softmax(q · kᵀ / 8) · v`, where all four have a row of 64 for each of the `tokens`.
#[kernel]
pub fn attention(q: Global<f16>, k: Global<f16>, v: Global<f16>, out: GlobalMut<f32>, tokens: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(tokens: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
