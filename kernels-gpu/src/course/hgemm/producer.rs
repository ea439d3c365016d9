//! f16 matmul with a *producer warp*, which does nothing but keep a ring of stages full.
//!
//! The eight *consumer* warps wait only for the stage that they need, so the two warpgroups drift apart,
//! and one multiplies while the other loads its tokens. What is left is the start and the end of each
//! tile, when the ring is empty.

use simt::pipeline::{Release, Ring};
use simt::{TensorMap, dynamic_shared, kernel, shared_array, thread, warp};

use super::stage::{STAGE_BYTES, STAGES, STEP, Stage};
use super::tile::{self, Corner, Sums, WARPS};
use crate::formats::MatrixMut;

// ANCHOR: kernel
/// The threads of a block: the consumers, and then the producer's warp.
pub const THREADS: u32 = tile::THREADS + warp::SIZE;

/// Launch a block for each tile, with the shared memory of three stages.
#[kernel(tier = Sm90a, max_threads = THREADS)]
pub fn hgemm_producer(x: TensorMap, w: TensorMap, y: MatrixMut<f32>, columns: u32) {
    let (mut ring, corner) = (set_up_ring(), Corner::of_tile(thread::block_idx_x(), y));
    if warp::broadcast_warp_id() < WARPS {
        corner.store(y, &consume(&mut ring, columns));
    } else if warp::lane_id() == 0 {
        produce(&mut ring, x, w, corner, columns);
    }
}

pub(super) fn set_up_ring() -> Ring {
    let barriers = shared_array::<u64, { 2 * STAGES as usize }>();
    let ring = Ring::new(barriers, dynamic_shared(), STAGES, STAGE_BYTES, Release::ByLane);
    if warp::warp_id() == 0 {
        ring.init(WARPS);
    }
    thread::sync_threads();
    ring
}

pub(super) fn produce(ring: &mut Ring, x: TensorMap, w: TensorMap, corner: Corner, columns: u32) {
    for step in 0..columns / STEP {
        let (stage, full) = ring.produce(STAGE_BYTES);
        Stage::at(stage).fill_by_tma(x, w, corner, step, full);
    }
}

pub(super) fn consume(ring: &mut Ring, columns: u32) -> Sums {
    let mut sums = Sums::ZERO;
    for _ in 0..columns / STEP {
        Stage::at(ring.wait()).multiply_by_wgmma(&mut sums);
        ring.release();
    }
    sums
}
// ANCHOR_END: kernel
