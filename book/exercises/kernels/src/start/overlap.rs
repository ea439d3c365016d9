//! Start from your `flash`, and do both products with `wgmma`. While the warps work out a tile's softmax, the
//! tensor cores must be multiplying the weights of the tile before with its values.

use compat::f16;
use simt::approx::exp;
use simt::barrier::fence_async;
use simt::tensor::{AccumulatorTile, OperandTile, SwizzledTile};
use simt::{Global, GlobalMut, Shared, dynamic_shared, kernel, thread, warp, warpgroup};

/// `out = softmax(q · kᵀ / 8) · v`, where all four have a row of 64 for each of the `tokens`.
#[kernel(tier = Sm90a)]
pub fn overlap(q: Global<f16>, k: Global<f16>, v: Global<f16>, out: GlobalMut<f32>, tokens: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, the threads of each, and their dynamic shared memory.
#[cfg(not(target_os = "cuda"))]
pub fn launch(tokens: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
