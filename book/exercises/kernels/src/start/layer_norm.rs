//! Compute LayerNorm, without a gain or a bias, reading each row only once. The values are 1000 ± 0.25, so
//! the mean of the squares less the square of the mean won't do.

use core::array::from_fn;

use simt::approx::rsqrt;
use simt::{Global, GlobalMut, Shared, kernel, shared_array, thread, warp};

/// `y = (x − mean) / √(variance + epsilon)`, for rows of at most 1024 `columns`. It is launched as a block of
/// 256 threads for each row.
#[kernel]
pub fn layer_norm(x: Global<f32>, y: GlobalMut<f32>, columns: u32, epsilon: f32) {
    // Your kernel goes here.
}
