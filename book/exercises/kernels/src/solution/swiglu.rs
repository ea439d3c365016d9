//! For a gate of −100 the exponential overflows to infinity, and one over that is zero, which is the right
//! answer. The form `exp(g) / (1 + exp(g))` gives infinity over infinity for +100, and that is a NaN.
//!
//! Both loads come before the first use of either, so their delays overlap.

use core::array::from_fn;

use compat::f16;
use simt::approx::exp;
use simt::{Global, GlobalMut, f16_to_f32, f32_to_f16, kernel, thread};

/// `y[i] = gates[i] · sigmoid(gates[i]) · up[i]`, where `count` is a multiple of 8.
#[kernel]
pub fn swiglu(gates: Global<f16>, up: Global<f16>, y: GlobalMut<f16>, count: u32) {
    let first = 8 * thread::index_1d();
    if first >= count as usize {
        return;
    }
    let (gates, up): ([f16; 8], [f16; 8]) = (gates.load_vector(first), up.load_vector(first));
    let (gates, up) = (gates.map(f16_to_f32), up.map(f16_to_f32));
    let results: [f16; 8] = from_fn(|i| {
        let sigmoid = 1.0 / (1.0 + exp(-gates[i]));
        f32_to_f16(gates[i] * sigmoid * up[i])
    });
    y.store_vector(first, results);
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(count: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(count.div_ceil(8 * 128), 128)
}
