//! The producer refills the buffer while the consumer is still reading it.
//!
//! Mend that without another barrier, so that the two still work at the same time.

use simt::barrier::NamedBarrier;
use simt::{Global, GlobalMut, kernel, shared_array, warp};

const HANDOVER: NamedBarrier = NamedBarrier::new(1, 2 * warp::SIZE);

/// Adds up the columns of `x[stages, 32]`. Launch one block of two warps.
#[kernel]
pub fn double_buffer(x: Global<f32>, sums: GlobalMut<f32>, stages: u32) {
    let (buffers, lane) = (shared_array::<f32, 32>(), warp::lane_id());
    let buffer = |stage: u32| buffers;
    if warp::warp_id() == 1 {
        for stage in 0..stages {
            buffer(stage).store(lane, x.load(32 * stage + lane));
            HANDOVER.sync();
        }
    } else {
        let mut sum = 0.0;
        for stage in 0..stages {
            HANDOVER.sync();
            sum += buffer(stage).load(lane);
        }
        sums.store(lane, sum);
    }
}
