//! The host never learns which experts were chosen. Its launch depends only on the shapes, and the kernel
//! finds its weights through an index. The other 28 experts are never read, and that is all the saving that
//! such a model has.

use simt::{Global, GlobalMut, fma, kernel, thread, warp};

const CHOSEN: usize = 4;

/// `y[token] = Σ shares[token, i] · x[token] · w[chosen[token, i]]ᵀ`, for `x[tokens, k]` and `w[32, n, k]`. It is
/// launched as a block of one warp for each of the `n` rows along x, and each token along y.
#[kernel]
pub fn experts(
    x: Global<f32>,
    w: Global<f32>,
    chosen: Global<u32>,
    shares: Global<f32>,
    y: GlobalMut<f32>,
    k: u32,
) {
    let (row, n, token) = (thread::block_idx_x(), thread::grid_dim_x(), thread::block_idx_y());
    let chosen: [u32; CHOSEN] = chosen.load_vector(CHOSEN as u32 * token);
    let shares: [f32; CHOSEN] = shares.load_vector(CHOSEN as u32 * token);
    let rows = chosen.map(|expert| w.offset((expert * n + row) * k));

    let mut partial = 0.0;
    for column in (warp::lane_id()..k).step_by(warp::SIZE as usize) {
        let weight = (0..CHOSEN).fold(0.0, |sum, i| fma(shares[i], rows[i].load(column), sum));
        partial = fma(x.load(token * k + column), weight, partial);
    }
    let sum = warp::sum(partial);
    if warp::lane_id() == 0 {
        y.store(token * n + row, sum);
    }
}
