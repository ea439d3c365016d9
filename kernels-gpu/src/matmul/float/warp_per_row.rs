//! Unquantized weights times f32 activations, for any number of matrices at once.
//!
//! A warp owns one row and up to eight tokens. Lane `l` takes values `l`, `l + 32`, and so on, so the
//! warp reads neighbouring addresses, and a shuffle reduction joins the lanes' sums.

use core::array::from_fn;

use bytemuck::{Pod, Zeroable};
use simt::{Global, fma, kernel, thread, warp};

use crate::formats::Float;
use crate::formats::layout::{Layout, Raw, Tiled, float_offset};
use crate::matmul::Problem;
use crate::matmul::epilogue::Output;

/// The threads of a block.
pub const THREADS: u32 = 256;
/// The tokens that share each load of a weight.
pub const TOKENS: u32 = 8;

/// A dimension along which there are several matmuls. Its strides are in bytes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Batch {
    /// How many neighbouring matmuls share their weights.
    pub sharers: u64,
    /// From one matrix of activations to the next.
    pub x_stride: u64,
    /// From one matrix of weights to the next.
    pub w_stride: u64,
    /// From one matrix of outputs to the next.
    pub y_stride: u64,
}

/// `x` must be f32s, and `k` may be zero. Launch a warp for each row and each eight tokens along x.
/// Blocks along y and z take the matmuls of the two `batches`, which can have no gate or residual.
#[kernel(max_threads = THREADS, T in crate::float_formats!, L in [Raw, Tiled])]
pub fn float<T: Float, L: Layout>(
    mut x: Global<u8>,
    mut w: Global<u8>,
    mut y: Output,
    problem: Problem,
    batches: [Batch; 2],
) {
    for (batch, &index) in batches.iter().zip(&[thread::block_idx_y(), thread::block_idx_z()]) {
        x = x.offset(index as usize * batch.x_stride as usize);
        w = w.offset((index / batch.sharers as u32) as usize * batch.w_stride as usize);
        y.y.start = y.y.start.offset(index as usize * batch.y_stride as usize);
    }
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
    // Every lane gets every total, and lane `t` writes that of token `t`.
    let totals: [f32; TOKENS as usize] = from_fn(|t| warp::sum(sums[t]));
    let lane = warp::lane_id();
    let own = (0..TOKENS).fold(0.0, |own, t| if t == lane { totals[t as usize] } else { own });
    if lane < TOKENS {
        y.store(first_token + lane, row, own);
    }
}
