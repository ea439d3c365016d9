//! This turns neighbouring channels, as Llama's GGUF files want.
//!
//! Make it NeoX's, in which pair `i` has a channel in each half of the head.

use simt::approx::sin_cos;
use simt::{Global, GlobalMut, kernel, thread};

/// Rotates one head for each position from 0 on. Launch a block for each, with a thread for each pair.
#[kernel]
pub fn rope(x: Global<f32>, frequencies: Global<f32>, y: GlobalMut<f32>) {
    let (position, pair) = (thread::block_idx_x(), thread::thread_idx_x());
    let pairs = thread::block_dim_x();
    let (x, y) = (x.offset(2 * pairs * position), y.offset(2 * pairs * position));
    let (first, second) = (2 * pair, 2 * pair + 1);
    let (sin, cos) = sin_cos(f64::from(position) * f64::from(frequencies.load(pair)));
    let (a, b) = (x.load(first), x.load(second));
    y.store(first, a * cos - b * sin);
    y.store(second, a * sin + b * cos);
}
