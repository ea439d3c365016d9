//! With this pairing both loads of a warp are coalesced. The angle is an f64 because positions reach
//! 100,000 and more, where an f32 is already off by a few thousandths of a radian.

use simt::approx::sin_cos;
use simt::{Global, GlobalMut, kernel, thread};

/// Rotates row `position` of `x` into the same row of `y`. It is launched as a block for each position from
/// 0 on, with a thread for each pair.
#[kernel]
pub fn rope(x: Global<f32>, frequencies: Global<f32>, y: GlobalMut<f32>) {
    let (position, pair) = (thread::block_idx_x(), thread::thread_idx_x());
    let pairs = thread::block_dim_x();
    let (x, y) = (x.offset(2 * pairs * position), y.offset(2 * pairs * position));
    let (first, second) = (pair, pair + pairs);
    let (sin, cos) = sin_cos(f64::from(position) * f64::from(frequencies.load(pair)));
    let (a, b) = (x.load(first), x.load(second));
    y.store(first, a * cos - b * sin);
    y.store(second, a * sin + b * cos);
}
