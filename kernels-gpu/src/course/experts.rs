//! A matmul in which each token has chosen one of several matrices, its *expert*.
//!
//! `w` holds the experts one below the other, and `y[token] = x[token] · w[expert of token]ᵀ`. Both kernels are
//! rungs of the [f32 ladder](super::sgemm), with an index looked up on the way.
//!
//! | Kernel | Idea |
//! |---|---|
//! | [`experts_gather`] | A warp takes one output, and finds its row of weights through the token's choice. |
//! | [`experts_grouped`] | Tokens are sorted by expert, so that a tile of them shares its weights. |

use bytemuck::{Pod, Zeroable};
use simt::{Global, fma, kernel, shared_array, thread, warp};

use crate::formats::{Matrix, MatrixMut};

/// The threads of a block of [`experts_gather`].
pub const GATHER_THREADS: u32 = 256;
/// The tokens and the rows of a tile of [`experts_grouped`]. A block has a thread for each output.
pub const TILE: u32 = 32;
const PITCH: u32 = TILE + 1;

// ANCHOR: gather
/// Launch a warp for each row along x, and a block for each token along y.
#[kernel(max_threads = GATHER_THREADS)]
pub fn experts_gather(x: Matrix<f32>, w: Matrix<f32>, choices: Global<u32>, y: MatrixMut<f32>) {
    let (token, row) = (thread::block_idx_y(), thread::index_1d() as u32 / warp::SIZE);
    let expert = choices.load(token);
    let (activations, weights) = (x.row(token), w.row(expert * y.columns + row));

    let mut partial = 0.0;
    for column in (warp::lane_id()..x.columns).step_by(warp::SIZE as usize) {
        partial = fma(activations.load(column), weights.load(column), partial);
    }
    let sum = warp::sum(partial);
    if warp::lane_id() == 0 {
        y.store(token, row, sum);
    }
}
// ANCHOR_END: gather

// ANCHOR: grouped
/// Up to [`TILE`] tokens that have chosen the same expert.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TokenGroup {
    /// Their choice.
    pub expert: u32,
    /// Where they start in the list of all tokens, sorted by expert.
    pub first: u32,
    /// How many they are.
    pub count: u32,
}

/// Launch a block for each [`TILE`] rows along x, and for each of the `groups` along y.
#[kernel(max_threads = TILE * TILE)]
pub fn experts_grouped(
    x: Matrix<f32>,
    w: Matrix<f32>,
    sorted: Global<u32>,
    groups: Global<TokenGroup>,
    y: MatrixMut<f32>,
) {
    let x_tile = shared_array::<f32, { (TILE * PITCH) as usize }>();
    let w_tile = shared_array::<f32, { (TILE * PITCH) as usize }>();
    let (group, first_row) = (groups.load(thread::block_idx_y()), thread::block_idx_x() * TILE);
    let (warp, lane) = (warp::warp_id(), warp::lane_id());
    // These two lines are all that is new. A spare warp repeats the group's last token.
    let token = sorted.load(group.first + warp.min(group.count - 1));
    let copied_row = group.expert * y.columns + first_row + warp;

    let mut sum = 0.0;
    for first_column in (0..x.columns).step_by(TILE as usize) {
        x_tile.store(warp * PITCH + lane, x.load_or_zero(token, first_column + lane));
        w_tile.store(warp * PITCH + lane, w.load_or_zero(copied_row, first_column + lane));
        thread::sync_threads();
        for column in 0..TILE {
            sum = fma(x_tile.load(warp * PITCH + column), w_tile.load(lane * PITCH + column), sum);
        }
        thread::sync_threads();
    }
    if warp < group.count {
        y.store(token, first_row + lane, sum);
    }
}
// ANCHOR_END: grouped
