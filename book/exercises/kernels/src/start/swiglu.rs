//! Compute SwiGLU on f16s, loading 16 bytes at a time. Some gates are as large as ±100, and must not give a
//! NaN. Use `exp`, and write the sigmoid yourself.

use core::array::from_fn;

use compat::f16;
use simt::approx::exp;
use simt::{Global, GlobalMut, f16_to_f32, f32_to_f16, kernel, thread};

/// `y[i] = gates[i] · sigmoid(gates[i]) · up[i]`, where `count` is a multiple of 8.
#[kernel]
pub fn swiglu(gates: Global<f16>, up: Global<f16>, y: GlobalMut<f16>, count: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(count: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
