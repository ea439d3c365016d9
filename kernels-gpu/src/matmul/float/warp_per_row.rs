//! Unquantized weights times f32 activations, for any number of matrices at once.
//!
//! A warp owns one row and up to eight tokens. Lane `l` takes values `l`, `l + 32`, and so on, so the
//! warp reads neighbouring addresses, and a shuffle reduction joins the lanes' sums.

use core::array::from_fn;

use bytemuck::{Pod, Zeroable};
use simt::{Global, fma, grid, kernel, thread, warp};

use crate::formats::layout::{Layout, Raw, Tiled, Weights};
use crate::formats::{Float, Matrix};
use crate::matmul::epilogue::Epilogue;
use crate::matmul::slot::{Product, Slots};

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

/// K may be zero. Launch a warp for each row and each eight tokens along x. Blocks along y and z take the
/// matmuls of the two `batches`, which can have no gate or residual. It may overlap the kernel before.
#[kernel(max_threads = THREADS, T in crate::number_formats!, L in [Raw, Tiled])]
pub fn float<T: Float, L: Layout>(
    mut x: Matrix<f32>,
    mut w: Weights<T, L>,
    mut y: Epilogue,
    batches: [Batch; 2],
) {
    grid::allow_next();
    for (batch, &index) in batches.iter().zip(&[thread::block_idx_y(), thread::block_idx_z()]) {
        let matrix_of_weights = index / batch.sharers as u32;
        x.start = x.start.cast::<u8>().offset(index as usize * batch.x_stride as usize).cast();
        w.start = w.start.offset(matrix_of_weights as usize * batch.w_stride as usize);
        y.y.start = y.y.start.offset(index as usize * batch.y_stride as usize);
    }
    multiply::<T, L, { TOKENS as usize }>(x, w, y);
}

/// [`float`] for each of some `slots`, where `w` is the first expert. Launch a warp for each row along x.
#[kernel(max_threads = THREADS, T in crate::number_formats!, L in [Raw, Tiled])]
pub fn float_experts<T: Float, L: Layout>(
    x: Matrix<f32>,
    w: Weights<T, L>,
    y: Epilogue,
    slots: Slots,
) {
    if let Some(Product { x, w, y, .. }) = slots.own_product(x, w, y) {
        multiply::<T, L, 1>(x, w, y);
    }
}

/// The calling warp's row, times up to `N` tokens.
#[inline(always)]
fn multiply<T: Float, L: Layout, const N: usize>(x: Matrix<f32>, w: Weights<T, L>, y: Epilogue) {
    let (warp, rows) = (thread::index_1d() / warp::SIZE as usize, w.rows as usize);
    let (first_token, row) = ((warp / rows * N) as u32, (warp % rows) as u32);
    grid::wait_for_previous();
    if first_token >= x.rows {
        return;
    }
    let tokens: [Global<f32>; N] = from_fn(|token| x.row(first_token + token as u32));

    let mut sums = [0.0; N];
    for column in (warp::lane_id()..w.columns).step_by(warp::SIZE as usize) {
        let weight = w.float(row, column).load(0_u32).widen();
        for token in 0..sums.len() {
            sums[token] = fma(weight, tokens[token].load(column), sums[token]);
        }
    }

    // Every lane gets every total, and lane `t` keeps that of token `t`.
    let mut own_total = 0.0;
    for token in 0..N as u32 {
        let total = warp::sum(sums[token as usize]);
        if token == warp::lane_id() {
            own_total = total;
        }
    }
    if warp::lane_id() < N as u32 {
        y.store(first_token + warp::lane_id(), row, own_total);
    }
}
