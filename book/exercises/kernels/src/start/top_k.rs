//! Route each token: choose the four largest of its 32 scores, the largest first and the earliest on a tie.
//! Their shares are the softmax of those four scores alone. Give each score a lane, which reads it once.

use simt::approx::exp;
use simt::{Global, GlobalMut, kernel, thread, warp};

/// From `scores[tokens, 32]`, writes `chosen[tokens, 4]` and `shares[tokens, 4]`. It is launched as a block of
/// one warp for each token.
#[kernel]
pub fn top_k(scores: Global<f32>, chosen: GlobalMut<u32>, shares: GlobalMut<f32>) {
    // Your kernel goes here.
}
