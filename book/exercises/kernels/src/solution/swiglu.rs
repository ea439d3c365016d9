//! If this exponential overflows, the quotient is zero, as it should be.

use simt::approx::exp;
use simt::{Global, GlobalMut, kernel, thread};

/// `y = silu(gate) · up`. Launch a thread for each value.
#[kernel]
pub fn swiglu(gates: Global<f32>, up: Global<f32>, y: GlobalMut<f32>) {
    let i = thread::index_1d();
    let gate = gates.load(i);
    let sigmoid = 1.0 / (1.0 + exp(-gate));
    y.store(i, gate * sigmoid * up.load(i));
}
