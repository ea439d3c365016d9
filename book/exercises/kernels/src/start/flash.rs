//! Compute the same causal attention with both products on tensor cores, from swizzled tiles that have no
//! bank conflicts. This is flash attention.

use compat::f16;
use simt::approx::exp;
use simt::tensor::{AccumulatorTile, Fragment, OperandTile, SwizzledTile};
use simt::{Global, GlobalMut, Shared, kernel, shared_array, thread, warp};

/// `out = softmax(q · kᵀ / 8) · v`, where all four have a row of 64 for each of the `tokens`.
#[kernel]
pub fn flash(q: Global<f16>, k: Global<f16>, v: Global<f16>, out: GlobalMut<f32>, tokens: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(tokens: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
