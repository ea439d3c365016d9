//! A lane's words go down before they go right.

use compat::f16;
use simt::tensor::Fragment;
use simt::{Global, GlobalMut, kernel, warp};

/// `c[16, 8] = a[16, 16] · b[8, 16]ᵀ`. Launch one warp.
#[kernel]
pub fn mma(a: Global<f16>, b: Global<f16>, c: GlobalMut<f32>) {
    let (g, t) = (warp::lane_id() / 4, warp::lane_id() % 4);
    // Columns `k` and `k + 1` of a row, in one word.
    let pair = |matrix: Global<f16>, row: u32, k: u32| matrix.cast::<u32>().load(8 * row + k / 2);

    let [left, right] = [2 * t, 2 * t + 8];
    let a_words =
        [pair(a, g, left), pair(a, g + 8, left), pair(a, g, right), pair(a, g + 8, right)];
    let b_words = [pair(b, g, 2 * t), pair(b, g, 2 * t + 8)];
    let mut sums = [0.0; 4];
    warp::mma::<f16>(Fragment::new(a_words), Fragment::new(b_words), &mut sums);
    c.store_vector(8 * g + 2 * t, [sums[0], sums[1]]);
    c.store_vector(8 * (g + 8) + 2 * t, [sums[2], sums[3]]);
}
