//! F32 weights with too few outputs for a thread each to fill the card, such as a router's.
//!
//! The idea is to *spread K over the lanes*. A warp has a square of outputs, and each lane adds up every 32nd vector of
//! their rows and tokens. If that still leaves the card short of work, several warps share a square.
//!
//! ```text
//!                columns
//! a square    |l0|l1| .. |l31|l0|l1| .. |l31|l0|l1| ..
//!              warp 0         warp 1         warp 0
//! ```

use core::array::from_fn;

use simt::{Global, fma, grid, kernel, shared_array, thread, warp};

use crate::formats::Matrix;
use crate::matmul::epilogue::{Epilogue, trade};

/// The most warps of a block.
pub const WARPS: u32 = 16;
/// The rows and the tokens of the largest square.
const MOST_SIDE: usize = 4;

/// A block has the warps of one square along x, and squares of further rows along y and of further tokens along z. Launch
/// one for each such tile. With a `WIDTH` of 4, all rows must be whole, aligned vectors. It may overlap the kernel before.
#[kernel(max_threads = WARPS * warp::SIZE, min_blocks = if matches!(simt::tier(), simt::Tier::Sm90a) { 2 } else { 1 }, SIDE in [1, 4], WIDTH in [1, 4])]
pub fn sgemm_split_k<const SIDE: usize, const WIDTH: usize>(
    x: Matrix<f32>,
    w: Matrix<f32>,
    y: Epilogue,
) {
    grid::allow_next();
    let (side, outputs) = (SIDE as u32, (SIDE * SIDE) as u32);
    let row_tiles = w.rows.div_ceil(side * thread::block_dim_y());
    let (token_tile, row_tile) =
        (thread::block_idx_x() / row_tiles, thread::block_idx_x() % row_tiles);
    let first_row = (row_tile * thread::block_dim_y() + thread::thread_idx_y()) * side;
    let first_token = (token_tile * thread::block_dim_z() + thread::thread_idx_z()) * side;
    let rows: [Global<f32>; SIDE] = from_fn(|row| w.row(first_row + row as u32));
    let mut column = thread::thread_idx_x() * WIDTH as u32;
    if column < w.columns {
        rows.iter().for_each(|row| row.prefetch(column));
    }
    grid::wait_for_previous();

    let mut sums = [[0.0; SIDE]; SIDE];
    while column < w.columns {
        let weights = rows.map(|row| row.load_vector::<WIDTH>(column));
        for token in 0..SIDE {
            let values = x.row(first_token + token as u32).load_vector::<WIDTH>(column);
            for row in 0..SIDE {
                for i in 0..WIDTH {
                    sums[token][row] = fma(weights[row][i], values[i], sums[token][row]);
                }
            }
        }
        column += thread::block_dim_x() * WIDTH as u32;
    }

    let (sharers, square) = (
        thread::block_dim_x() / warp::SIZE,
        thread::thread_idx_z() * thread::block_dim_y() + thread::thread_idx_y(),
    );
    let of_warps = shared_array::<f32, { WARPS as usize * MOST_SIDE * MOST_SIDE }>()
        .offset(square * sharers * outputs);
    sum_over_lanes(sums.as_flattened_mut(), |output, sum| {
        of_warps.store(thread::thread_idx_x() / warp::SIZE * outputs + output, sum);
    });
    thread::sync_threads();
    let output = thread::thread_idx_x();
    if output < outputs {
        let parts: [f32; WARPS as usize] = from_fn(|warp| match warp as u32 {
            warp if warp < sharers => of_warps.load(warp * outputs + output),
            _ => 0.0,
        });
        y.store(first_token + output / side, first_row + output % side, parts.iter().sum());
    }
}

/// Adds each of the `sums` up over the warp, and has one lane `take` its number and its total. Each round halves the sums
/// that a lane has, so 16 take 16 shuffles and not 80.
#[inline(always)]
fn sum_over_lanes(sums: &mut [f32], take: impl Fn(u32, f32)) {
    let (lane, count) = (warp::lane_id(), sums.len() as u32);
    for round in 1..warp::SIZE.ilog2() + 1 {
        let (distance, half) = (warp::SIZE >> round, sums.len() >> round);
        for i in 0..half {
            sums[i] = trade(sums[i], sums[i + half], lane & distance == 0, distance);
        }
        if half == 0 {
            sums[0] += warp::shuffle_xor(sums[0], distance);
        }
    }
    if (lane * count).is_multiple_of(warp::SIZE) {
        take(lane * count / warp::SIZE, sums[0]);
    }
}
