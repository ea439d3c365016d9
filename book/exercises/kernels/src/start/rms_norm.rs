//! Compute RMSNorm with a block for each row. Read the row only once, and keep it in registers.

use core::array::from_fn;

use simt::approx::rsqrt;
use simt::{Global, GlobalMut, kernel, shared_array, thread, warp};

/// `y = x / √(mean(x²) + epsilon) · gain`, for rows of at most 1024 `columns`. It is launched as a block of
/// 256 threads for each row.
#[kernel]
pub fn rms_norm(x: Global<f32>, gain: Global<f32>, y: GlobalMut<f32>, columns: u32, epsilon: f32) {
    // Your kernel goes here.
}
