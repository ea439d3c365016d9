//! Start from your `wgmma`, and have TMA make all the copies. The operands are now tensor maps, whose tiles
//! are 64 by 64. As before, a later step must be on its way while one is multiplied.

use core::array::from_fn;

use compat::f16;
use simt::barrier::MBarrier;
use simt::tensor::{AccumulatorTile, Fragment, OperandTile, SwizzledTile};
use simt::{
    GlobalMut, Shared, TensorMap, dynamic_shared, kernel, shared_array, thread, warp, warpgroup,
};

/// `y[m, n] = x[m, k] · w[n, k]ᵀ`. Both maps cut tiles of 64 lines by 64 columns.
#[kernel(tier = Sm90a)]
pub fn tma(x: TensorMap, w: TensorMap, y: GlobalMut<f32>, m: u32, n: u32, k: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, the threads of each, and their dynamic shared memory.
#[cfg(not(target_os = "cuda"))]
pub fn launch(m: u32, n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
