//! Every warp works the same factor out again. That is one more `fma` for each column, in a kernel that
//! waits for memory anyway, and it saves a whole launch. Repeating cheap work is often the price of not
//! having to wait for other blocks.

use simt::approx::rsqrt;
use simt::{Global, GlobalMut, fma, kernel, thread, warp};

/// `y = w[n, k] · (x / √(mean(x²) + epsilon) · gain)`. It is launched as a block of one warp for each row.
#[kernel]
pub fn fused_norm(
    x: Global<f32>,
    gain: Global<f32>,
    w: Global<f32>,
    y: GlobalMut<f32>,
    k: u32,
    epsilon: f32,
) {
    let (row, lane) = (thread::block_idx_x(), warp::lane_id());
    let (mut squares, mut products) = (0.0, 0.0);
    for column in (lane..k).step_by(warp::SIZE as usize) {
        let value = x.load(column);
        squares = fma(value, value, squares);
        products = fma(value * gain.load(column), w.load(row * k + column), products);
    }
    let factor = rsqrt(warp::sum(squares) / k as f32 + epsilon);
    let sum = warp::sum(products);
    if lane == 0 {
        y.store(row, factor * sum);
    }
}
