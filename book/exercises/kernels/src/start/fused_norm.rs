//! Do an RMSNorm and the matmul after it in one launch. A warp may read the token only once, so it can't
//! find the norm's factor before it starts to multiply.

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
    // Your kernel goes here.
}
