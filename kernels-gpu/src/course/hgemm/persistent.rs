//! f16 matmul with *persistent* blocks, each of which takes one tile after another.
//!
//! The ring runs on from tile to tile. While the consumers store one's results, the producer is already
//! fetching the next one's first steps.

use simt::{TensorMap, kernel, thread, warp};

use super::producer::{THREADS, consume, produce, set_up_ring};
use super::tile::{Corner, TILE, WARPS};
use crate::formats::MatrixMut;

// ANCHOR: kernel
/// Launch as many blocks as the card holds at once, with the shared memory of three stages.
#[kernel(tier = Sm90a, max_threads = THREADS)]
pub fn hgemm_persistent(x: TensorMap, w: TensorMap, y: MatrixMut<f32>, columns: u32) {
    let (mut ring, tiles) = (set_up_ring(), y.rows.div_ceil(TILE) * y.columns.div_ceil(TILE));
    let own_tiles = (thread::block_idx_x()..tiles).step_by(thread::grid_dim_x() as usize);
    let corners = own_tiles.map(|number| Corner::of_tile(number, y));
    if warp::broadcast_warp_id() < WARPS {
        corners.for_each(|corner| corner.store(y, &consume(&mut ring, columns)));
    } else if warp::lane_id() == 0 {
        corners.for_each(|corner| produce(&mut ring, x, w, corner, columns));
    }
}
// ANCHOR_END: kernel
