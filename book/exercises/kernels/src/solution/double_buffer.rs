//! The producer can't get more than one row ahead. To start on row `r + 2` it must pass the barrier of row
//! `r + 1`, and the consumer comes to that only when it has finished with row `r`.
//!
//! `sync_threads` wouldn't do, because the two sides wait at different places in the code.

use simt::barrier::NamedBarrier;
use simt::{Global, GlobalMut, kernel, shared_array, warp};

const HANDOVER: NamedBarrier = NamedBarrier::new(1, 2 * warp::SIZE);

/// `sums[column]` is the sum of that column of `x[rows, 32]`. It is launched as one block of two warps.
#[kernel]
pub fn double_buffer(x: Global<f32>, sums: GlobalMut<f32>, rows: u32) {
    let (buffers, lane) = (shared_array::<f32, 64>(), warp::lane_id());
    let buffer = |row: u32| buffers.offset(row % 2 * 32);
    if warp::warp_id() == 1 {
        for row in 0..rows {
            buffer(row).store(lane, x.load(32 * row + lane));
            HANDOVER.sync();
        }
    } else {
        let mut sum = 0.0;
        for row in 0..rows {
            HANDOVER.sync();
            sum += buffer(row).load(lane);
        }
        sums.store(lane, sum);
    }
}
