//! f16 matmul with *clusters* of two blocks, which have the same rows of weights and other tokens.
//!
//! They take turns to fetch a step of those weights, and TMA *multicasts* it into the shared memory of both. So
//! a stage may be refilled only when the consumers of both blocks have released it.

use simt::pipeline::{Release, Ring};
use simt::{TensorMap, cluster, dynamic_shared, kernel, shared_array, thread, warp};

use super::producer::{THREADS, consume};
use super::stage::{STAGE_BYTES, STAGES, STEP, Stage};
use super::tile::{Corner, TILE, WARPS};
use crate::formats::MatrixMut;

// ANCHOR: kernel
/// The blocks of a cluster.
pub const BLOCKS: u32 = 2;

/// Launch whole clusters along x, as many as the card holds at once, with the shared memory of three stages.
#[kernel(tier = Sm90a, max_threads = THREADS)]
pub fn hgemm_cluster(x: TensorMap, w: TensorMap, y: MatrixMut<f32>, columns: u32) {
    let barriers = shared_array::<u64, { 2 * STAGES as usize }>();
    let ring = Ring::new(barriers, dynamic_shared(), STAGES, STAGE_BYTES, Release::ByLane);
    let mut ring = ring.shared_by(BLOCKS);
    if warp::warp_id() == 0 {
        ring.init(WARPS);
    }
    cluster::sync();

    // Both blocks must go round the ring equally often, so one may get a tile that lies past the last token.
    let token_tiles = y.rows.div_ceil(TILE).next_multiple_of(BLOCKS);
    let tiles = token_tiles * y.columns.div_ceil(TILE);
    let own_tiles = (thread::block_idx_x()..tiles).step_by(thread::grid_dim_x() as usize);
    let corners = own_tiles
        .map(|tile| Corner { token: tile % token_tiles * TILE, row: tile / token_tiles * TILE });
    if warp::broadcast_warp_id() < WARPS {
        corners.for_each(|corner| corner.store(y, &consume(&mut ring, columns)));
    } else if warp::lane_id() == 0 {
        corners.for_each(|corner| produce(&mut ring, x, w, corner, columns));
    }
    cluster::sync();
}

fn produce(ring: &mut Ring, x: TensorMap, w: TensorMap, corner: Corner, columns: u32) {
    for step in 0..columns / STEP {
        let (stage, full) = ring.produce(STAGE_BYTES);
        let [tokens, weights] = Stage::at(stage).tiles();
        full.copy_tile(tokens, x, corner.token, step * STEP);
        if step % BLOCKS == cluster::rank() {
            full.multicast_tile(weights, w, corner.row, step * STEP);
        }
    }
}
// ANCHOR_END: kernel
