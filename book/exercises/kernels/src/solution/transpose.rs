//! A block's tile need not have the shape of its threads. Here each thread moves four values, which also
//! spreads the cost of its index arithmetic.
//!
//! The two tests differ, because a thread writes another value than it read. Between them they make sure
//! that only those places of the tile are read which have been written.

use simt::{Global, GlobalMut, kernel, shared_array, thread};

const SIDE: u32 = 32;
const PITCH: u32 = SIDE + 1;
const WARPS: u32 = 8;

/// `y[column, row] = x[row, column]`, where `x` has so many `rows` and `columns`.
#[kernel]
pub fn transpose(x: Global<f32>, y: GlobalMut<f32>, rows: u32, columns: u32) {
    let tile = shared_array::<f32, { (SIDE * PITCH) as usize }>();
    let (top, left) = (thread::block_idx_y() * SIDE, thread::block_idx_x() * SIDE);
    let (warp, lane) = (thread::thread_idx_y(), thread::thread_idx_x());
    for line in (warp..SIDE).step_by(WARPS as usize) {
        if top + line < rows && left + lane < columns {
            tile.store(line * PITCH + lane, x.load((top + line) * columns + left + lane));
        }
    }
    thread::sync_threads();
    for line in (warp..SIDE).step_by(WARPS as usize) {
        if left + line < columns && top + lane < rows {
            y.store((left + line) * rows + top + lane, tile.load(lane * PITCH + line));
        }
    }
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(rows: u32, columns: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new((columns.div_ceil(SIDE), rows.div_ceil(SIDE)), (SIDE, WARPS))
}
