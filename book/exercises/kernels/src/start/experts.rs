//! Multiply each token with the four experts that it has chosen, and add the results up by their shares,
//! all in one kernel. Read a token's activations once for all four, and reduce only once.

use simt::{Global, GlobalMut, fma, kernel, thread, warp};

/// `y[token] = Σ shares[token, i] · x[token] · w[chosen[token, i]]ᵀ`, for `x[tokens, k]` and `w[32, n, k]`. It is
/// launched as a block of one warp for each of the `n` rows along x, and each token along y, so `n` is the
/// grid's extent. `chosen` and `shares` have four values for each token, and `y` has `n`.
#[kernel]
pub fn experts(
    x: Global<f32>,
    w: Global<f32>,
    chosen: Global<u32>,
    shares: Global<f32>,
    y: GlobalMut<f32>,
    k: u32,
) {
    // Your kernel goes here.
}
