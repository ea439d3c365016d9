//! No lane may skip an `mma`, so the edge is handled around it: the loads are clamped, and the stores are
//! tested. A token's results depend on no other token, so the repeated one does no harm.
//!
//! Note that `g` means a row of `w` when B is loaded, but a token when the sums are stored.

use compat::f16;
use simt::tensor::Fragment;
use simt::{Global, GlobalMut, kernel, thread, warp};

/// `y[m, n] = x[m, k] · w[n, k]ᵀ`.
#[kernel]
pub fn mma(x: Global<f16>, w: Global<f16>, y: GlobalMut<f32>, m: u32, n: u32, k: u32) {
    let (first_token, first_row) = (16 * thread::block_idx_y(), 8 * thread::block_idx_x());
    let (g, t) = (warp::lane_id() / 4, warp::lane_id() % 4);
    let word = |matrix: Global<f16>, line: u32, column: u32| {
        matrix.cast::<u32>().load((line * k + column) / 2)
    };
    let tokens = [first_token + g, first_token + g + 8];
    let [upper, lower] = tokens.map(|token| token.min(m - 1));

    let mut sums = [0.0; 4];
    for first_column in (0..k).step_by(16) {
        let (left, right) = (first_column + 2 * t, first_column + 2 * t + 8);
        let a = [
            word(x, upper, left),
            word(x, lower, left),
            word(x, upper, right),
            word(x, lower, right),
        ];
        let b = [word(w, first_row + g, left), word(w, first_row + g, right)];
        warp::mma::<f16>(Fragment::new(a), Fragment::new(b), &mut sums);
    }
    for half in 0..2 {
        if tokens[half] < m {
            let pair = [sums[2 * half], sums[2 * half + 1]];
            y.store_vector(tokens[half] * n + first_row + 2 * t, pair);
        }
    }
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(m: u32, n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new((n / 8, m.div_ceil(16)), warp::SIZE)
}
