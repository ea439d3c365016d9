//! Unquantized weights times f32 activations.
//!
//! A warp owns one row and up to eight tokens. Lane `l` takes values `l`, `l + 32`, and so on, so the
//! warp reads neighbouring addresses, and a shuffle reduction joins the lanes' sums.

use core::array::from_fn;

use simt::{Global, GlobalMut, fma, kernel, thread, warp};

use crate::format::Float;
use crate::layout::{Layout, Raw, Tiled, float_offset};
use crate::problem::Problem;

/// The threads of a block.
pub const THREADS: u32 = 256;
/// The tokens that share each load of a weight.
pub const TOKENS: u32 = 8;

/// `x` must be f32s, and `k` may be zero. Launch a warp for each row and each eight tokens.
#[kernel(max_threads = THREADS, T in crate::float_formats!, L in [Raw, Tiled])]
pub fn float<T: Float, L: Layout>(
    x: Global<u8>,
    w: Global<u8>,
    y: GlobalMut<f32>,
    problem: Problem,
) {
    let (task, n) = (thread::index_1d() / warp::SIZE as usize, problem.n as usize);
    let (first_token, row) = ((task / n) as u32 * TOKENS, (task % n) as u32);
    if first_token >= problem.m {
        return;
    }
    let tokens: [Global<f32>; TOKENS as usize] =
        from_fn(|t| problem.token(x, (first_token + t as u32).min(problem.m - 1)));

    let mut sums = [0.0; TOKENS as usize];
    for column in (warp::lane_id()..problem.k).step_by(warp::SIZE as usize) {
        let offset = float_offset::<L>(row, problem.w_stride, column as usize * size_of::<T>());
        let weight = w.offset(offset).cast::<T>().load(0_u32).widen();
        sums = from_fn(|t| fma(weight, tokens[t].load(column), sums[t]));
    }
    for (token, sum) in (first_token..).zip(sums.map(warp::sum)) {
        if warp::lane_id() == 0 {
            problem.store(y, token, row, sum);
        }
    }
}
