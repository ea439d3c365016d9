//! f16 matmul on *tensor cores*, with nothing else changed from the naive kernel.
//!
//! Each lane loads its own words of both operands from global memory. A request then touches eight lines,
//! and uses 16 bytes of each; and all eight warps of a block load the same weights.

use compat::f16;
use simt::tensor::Fragment;
use simt::{kernel, thread, warp};

use super::tile::{Corner, FRAGMENTS, Sums, THREADS};
use crate::formats::{Matrix, MatrixMut};

// ANCHOR: kernel
/// Launch a block for each tile.
#[kernel(max_threads = THREADS)]
pub fn hgemm_fragments(x: Matrix<f16>, w: Matrix<f16>, y: MatrixMut<f32>) {
    let corner = Corner::of_tile(thread::block_idx_x(), y);
    let (g, t) = (warp::lane_id() / 4, warp::lane_id() % 4);
    let token = corner.token + 16 * warp::warp_id() + g;
    // A word holds an even column and the one after it.
    let x_word = |token: u32, column: u32| x.row(token).cast::<u32>().load(column / 2);
    let w_word = |row: u32, column: u32| w.row(row).cast::<u32>().load(column / 2);

    let mut sums = Sums::ZERO;
    for first_column in (0..x.columns).step_by(16) {
        let (left, right) = (first_column + 2 * t, first_column + 2 * t + 8);
        let a = Fragment::new([
            x_word(token, left),
            x_word(token + 8, left),
            x_word(token, right),
            x_word(token + 8, right),
        ]);
        for fragment in 0..FRAGMENTS {
            let row = corner.row + 8 * fragment as u32 + g;
            let b = Fragment::new([w_word(row, left), w_word(row, right)]);
            warp::mma::<f16>(a, b, &mut sums[fragment]);
        }
    }
    corner.store(y, &sums);
}
// ANCHOR_END: kernel
