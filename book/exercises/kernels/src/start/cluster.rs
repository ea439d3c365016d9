//! Start from your `producer`, and make a cluster of each two blocks that have the same rows and neighbouring
//! tokens. Each tile of weights must be read only once for both. One block of the last cluster may have no
//! tokens at all.

use core::array::from_fn;

use compat::f16;
use simt::pipeline::{Release, Ring};
use simt::tensor::{AccumulatorTile, Fragment, OperandTile, SwizzledTile};
use simt::{
    GlobalMut, Shared, TensorMap, cluster, dynamic_shared, kernel, shared_array, thread, warp,
    warpgroup,
};

/// `y[m, n] = x[m, k] · w[n, k]ᵀ`. Both maps cut tiles of 64 lines by 64 columns.
#[kernel(tier = Sm90a)]
pub fn cluster(x: TensorMap, w: TensorMap, y: GlobalMut<f32>, m: u32, n: u32, k: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, the threads of each, their dynamic shared memory, and their clusters.
#[cfg(not(target_os = "cuda"))]
pub fn launch(m: u32, n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
