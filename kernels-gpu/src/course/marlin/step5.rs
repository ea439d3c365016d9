//! Step 5: *warp specialization*. Four warps do nothing but load, and four nothing but multiply.
//!
//! In step 4 a warp that waits for memory computes nothing, and one that computes asks memory for nothing.
//! Here the producers bring 16 rows by 1024 columns into one buffer, while the consumers work on the
//! other. Warp `w` of either side has rows `4w..4w + 4`, and lane `l` vector `l` of each.
//!
//! A lane's activations are 64 bytes from its neighbour's, so four lanes at a time want the same banks
//! of shared memory, and take turns. The next step mends that.

use core::array::from_fn;

use compat::f16;
use simt::{kernel, shared_array, thread, warp};

use super::double_buffer::{SIDE, STAGE, WARPS, consume, produce};
use crate::formats::Matrix;
use crate::formats::marlin::{Group, Plain, VECTOR, dot};
use crate::matmul::epilogue::Epilogue;

/// The threads of a block.
pub const THREADS: u32 = 2 * SIDE;
/// The rows of a block.
pub const ROWS: u32 = WARPS * WARP_ROWS as u32;
const WARP_ROWS: usize = 4;
/// The vectors of one buffer.
const VECTORS: u32 = ROWS * STAGE / VECTOR;

// ANCHOR: kernel
/// Launch a block for each [`ROWS`] rows along x, and each token along y.
#[kernel(max_threads = THREADS)]
pub fn step5(x: Matrix<f16>, w: Plain, y: Epilogue) {
    let activations = shared_array::<f16, { 2 * STAGE as usize }>();
    let words = shared_array::<u32, { 2 * 4 * VECTORS as usize }>();
    let groups = shared_array::<Group, { 2 * VECTORS as usize }>();
    let (token, warp, column) =
        (thread::block_idx_y(), warp::broadcast_warp_id(), warp::lane_id() * VECTOR);
    let own_row = |i: usize| warp % WARPS * WARP_ROWS as u32 + i as u32;
    let row = |i: usize| thread::block_idx_x() * ROWS + own_row(i);
    let vector =
        |buffer: u32, i: usize| buffer * VECTORS + own_row(i) * warp::SIZE + warp::lane_id();

    if warp >= WARPS {
        return produce(w.columns, |stage| {
            // Past the end of a row any vector will do. Without a branch, all these loads travel together.
            let column = stage.first_column + column.min(stage.columns - VECTOR);
            let loaded: [_; WARP_ROWS] = from_fn(|i| w.row(row(i)).load::<4>(column));
            stage.copy_activations(x.row(token), activations);
            for i in 0..WARP_ROWS {
                words.store_vector(4 * vector(stage.buffer, i), loaded[i].0);
                groups.store(vector(stage.buffer, i), loaded[i].1);
            }
        });
    }

    let mut partials = [0.0; WARP_ROWS];
    consume(w.columns, |stage| {
        if column < stage.columns {
            let activations = activations.load_vector(stage.buffer * STAGE + column);
            for i in 0..WARP_ROWS {
                let vector = vector(stage.buffer, i);
                partials[i] +=
                    dot((words.load_vector(4 * vector), groups.load(vector)), activations);
            }
        }
    });
    let sums = partials.map(|partial| warp::sum(partial) * w.scale);
    if warp::lane_id() == 0 {
        y.store_all(sums, |i| (token, row(i) as usize));
    }
}
// ANCHOR_END: kernel
