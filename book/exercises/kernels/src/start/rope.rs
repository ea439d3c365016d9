//! Apply RoPE to one head for each position, with the pairs as NeoX has them: channel `i` of the first half
//! goes with channel `i` of the second. Pair `i` turns by the position times `frequencies[i]`. Some angles
//! are as large as they would be late in a long text.

use simt::approx::sin_cos;
use simt::{Global, GlobalMut, kernel, thread};

/// Rotates row `position` of `x` into the same row of `y`. It is launched as a block for each position from
/// 0 on, with a thread for each pair. So a row has twice as many channels as a block has threads.
#[kernel]
pub fn rope(x: Global<f32>, frequencies: Global<f32>, y: GlobalMut<f32>) {
    // Your kernel goes here.
}
