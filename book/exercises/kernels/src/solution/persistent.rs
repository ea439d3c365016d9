//! Nothing in the loop makes the producer wait for the end of a tile. While the consumers store one tile's
//! results, it fills the ring with the first steps of the next.
//!
//! This is the design of the kernel that qgemm ships for quantized weights. That one adds a decoder, and a
//! cleverer way to share out the last tiles.

use core::array::from_fn;

use compat::f16;
use simt::pipeline::{Release, Ring};
use simt::tensor::{AccumulatorTile, Fragment, OperandTile, SwizzledTile};
use simt::{
    GlobalMut, Shared, TensorMap, dynamic_shared, kernel, shared_array, thread, warp, warpgroup,
};

const TILE: u32 = 64;
const THREADS: u32 = 128;
const STAGES: u32 = 3;
const STAGE_BYTES: u32 = 2 * TILE * TILE * size_of::<f16>() as u32;

/// `y[m, n] = x[m, k] · w[n, k]ᵀ`. Both maps cut tiles of 64 lines by 64 columns.
#[kernel(tier = Sm90a, max_threads = THREADS + warp::SIZE)]
pub fn persistent(x: TensorMap, w: TensorMap, y: GlobalMut<f32>, m: u32, n: u32, k: u32) {
    let barriers = shared_array::<u64, { 2 * STAGES as usize }>();
    let mut ring = Ring::new(barriers, dynamic_shared(), STAGES, STAGE_BYTES, Release::ByLane);
    if warp::warp_id() == 0 {
        ring.init(THREADS / warp::SIZE);
    }
    thread::sync_threads();

    let tiles = m.div_ceil(TILE) * (n / TILE);
    for tile in (thread::block_idx_x()..tiles).step_by(thread::grid_dim_x() as usize) {
        let (first_token, first_row) = (tile / (n / TILE) * TILE, tile % (n / TILE) * TILE);
        if warp::broadcast_warp_id() < THREADS / warp::SIZE {
            let mut sums = AccumulatorTile::<8>::ZERO;
            for _ in 0..k / TILE {
                let x_tile = ring.wait().cast::<f16>();
                let (tokens, w_tile) = (own_tokens(x_tile), x_tile.offset(TILE * TILE));
                warpgroup::issue(&tokens, SwizzledTile::new(w_tile), &mut sums);
                warpgroup::wait::<0>(&mut sums);
                ring.release();
            }
            sums.for_each(|token, row, sum| {
                let token = first_token + 16 * warp::warp_id() + token;
                if token < m {
                    y.store(token * n + first_row + row, sum);
                }
            });
        } else if warp::lane_id() == 0 {
            for column in (0..k).step_by(TILE as usize) {
                let (stage, full) = ring.produce(STAGE_BYTES);
                let x_tile = stage.cast::<f16>();
                full.copy_tile(SwizzledTile::new(x_tile), x, first_token, column);
                full.copy_tile(SwizzledTile::new(x_tile.offset(TILE * TILE)), w, first_row, column);
            }
        }
    }
}

/// Where a swizzled tile keeps the eight values of a `chunk` of a `line`.
fn chunk_in(tile: Shared<f16>, line: u32, chunk: u32) -> Shared<f16> {
    tile.offset(line * TILE + (chunk ^ (line % 8)) * 8)
}

/// This warp's 16 tokens.
fn own_tokens(tile: Shared<f16>) -> OperandTile<f16, 4> {
    let (token, side) = (16 * warp::warp_id() + warp::lane_id() % 16, warp::lane_id() / 16);
    OperandTile::new(from_fn(|quarter| {
        Fragment::new(warp::load_matrices(chunk_in(tile, token, 2 * quarter as u32 + side)))
    }))
}

/// The blocks of the grid, the threads of each, and their dynamic shared memory.
#[cfg(not(target_os = "cuda"))]
pub fn launch(m: u32, n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new((m.div_ceil(TILE) * (n / TILE)).min(3), THREADS + warp::SIZE)
        .shared_bytes(STAGES * STAGE_BYTES)
}
