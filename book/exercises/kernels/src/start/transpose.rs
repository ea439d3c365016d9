//! A tile is written by rows and read by columns, and a column lies on a single bank.
//!
//! Get rid of the bank conflicts, and keep global memory coalesced.

use simt::{Global, GlobalMut, kernel, shared_array, thread};

const SIDE: u32 = 32;
/// The values from one row of the tile to the next.
const PITCH: u32 = SIDE;

/// Transposes 32 by 32 values. Launch one block of that shape.
#[kernel]
pub fn transpose(x: Global<f32>, y: GlobalMut<f32>) {
    let tile = shared_array::<f32, { (SIDE * PITCH) as usize }>();
    let (row, column) = (thread::thread_idx_y(), thread::thread_idx_x());
    tile.store(row * PITCH + column, x.load(row * SIDE + column));
    thread::sync_threads();
    y.store(row * SIDE + column, tile.load(column * PITCH + row));
}
