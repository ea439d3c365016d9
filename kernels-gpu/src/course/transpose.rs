//! `y[columns, rows] = x[rows, columns]ᵀ`, where both extents are multiples of 32.
//!
//! A block owns a square of 32 by 32 values, and has a thread for each. Lanes that read along a row of `x`
//! would write down a column of `y`. So the square is turned in shared memory, where only banks matter.

use simt::{Global, GlobalMut, kernel, shared_array, thread};

/// The side of a block's square. A block has this many threads along x and along y.
pub const SIDE: u32 = 32;

// ANCHOR: direct
/// Each thread moves its value straight to where it belongs.
#[kernel]
pub fn transpose_direct(x: Global<f32>, y: GlobalMut<f32>, rows: u32, columns: u32) {
    let row = thread::block_idx_y() * SIDE + thread::thread_idx_y();
    let column = thread::block_idx_x() * SIDE + thread::thread_idx_x();
    let value = x.load(row * columns + column);
    y.store(column * rows + row, value);
}
// ANCHOR_END: direct

// ANCHOR: staged
/// The square passes through shared memory.
#[kernel]
pub fn transpose_staged(x: Global<f32>, y: GlobalMut<f32>, rows: u32, columns: u32) {
    turn_a_square(x, y, rows, columns, SIDE);
}

/// `pitch` is how many values lie from one row of the tile to the next.
fn turn_a_square(x: Global<f32>, y: GlobalMut<f32>, rows: u32, columns: u32, pitch: u32) {
    let tile = shared_array::<f32, { (SIDE * (SIDE + 1)) as usize }>();
    let (top, left) = (thread::block_idx_y() * SIDE, thread::block_idx_x() * SIDE);
    let (warp, lane) = (thread::thread_idx_y(), thread::thread_idx_x());

    // A warp reads a row of the square…
    let value = x.load((top + warp) * columns + left + lane);
    tile.store(warp * pitch + lane, value);
    thread::sync_threads();
    // …and writes a column of it, which is a row of `y`.
    let turned = tile.load(lane * pitch + warp);
    y.store((left + warp) * rows + top + lane, turned);
}
// ANCHOR_END: staged

// ANCHOR: padded
/// A spare value after each row of the tile puts a column on 32 different banks.
#[kernel]
pub fn transpose_padded(x: Global<f32>, y: GlobalMut<f32>, rows: u32, columns: u32) {
    turn_a_square(x, y, rows, columns, SIDE + 1);
}
// ANCHOR_END: padded
