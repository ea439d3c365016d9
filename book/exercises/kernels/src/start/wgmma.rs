//! Start from your `async-copy`, and have `wgmma` make all the products. Leave the fence out at first, to
//! see what the simulator says.

use core::array::from_fn;

use compat::f16;
use simt::barrier::fence_async;
use simt::tensor::{AccumulatorTile, Fragment, OperandTile, SwizzledTile};
use simt::{
    Global, GlobalMut, Shared, async_copy, dynamic_shared, kernel, thread, warp, warpgroup,
};

/// `y[m, n] = x[m, k] · w[n, k]ᵀ`.
#[kernel(tier = Sm90a)]
pub fn wgmma(x: Global<f16>, w: Global<f16>, y: GlobalMut<f32>, m: u32, n: u32, k: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, the threads of each, and their dynamic shared memory.
#[cfg(not(target_os = "cuda"))]
pub fn launch(m: u32, n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
