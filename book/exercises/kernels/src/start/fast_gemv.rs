//! Write the fastest product of one token with Q4_0 weights that you can, in any way that you like. The
//! result must be right, and rounding the activations to bytes is too coarse for that. On 64 rows of 2048,
//! it must also have 512 threads or more, and read at most 12,000 sectors. Then `--score` compares your
//! kernel with the one that qgemm ships.
//!
//! The blocks have been split into their two fields. Block `b` of a row is number `row · k / 32 + b`: its
//! scale is that element of `scales`, and its 16 bytes of codes are the four words from `4 ·` that number
//! in `codes`. They are in Q4_0's order, as in `dequantize`, and not in Marlin's.

use core::array::from_fn;

use compat::f16;
use simt::{Global, GlobalMut, f16_to_f32, fma, grid, kernel, shared_array, thread, warp};

/// `y[n] = w[n, k] · x[k]`, where `k` is a multiple of 32.
#[kernel]
pub fn fast_gemv(
    x: Global<f32>,
    codes: Global<u32>,
    scales: Global<f16>,
    y: GlobalMut<f32>,
    n: u32,
    k: u32,
) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(n: u32, _k: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
