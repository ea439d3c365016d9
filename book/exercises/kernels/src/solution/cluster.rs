//! Both producers announce the bytes of a whole stage, whoever copies them. A block without tokens still
//! takes every step: TMA gives it zeros, and its neighbour counts on it to fetch weights and to release stages.
//!
//! The last `cluster::sync` is there because a block's final releases go to its neighbour's shared memory too.

use core::array::from_fn;

use compat::f16;
use simt::pipeline::{Release, Ring};
use simt::tensor::{AccumulatorTile, Fragment, OperandTile, SwizzledTile};
use simt::{
    GlobalMut, Shared, TensorMap, cluster, dynamic_shared, kernel, shared_array, thread, warp,
    warpgroup,
};

const TILE: u32 = 64;
const THREADS: u32 = 128;
const BLOCKS: u32 = 2;
const STAGES: u32 = 3;
const STAGE_BYTES: u32 = 2 * TILE * TILE * size_of::<f16>() as u32;

/// `y[m, n] = x[m, k] · w[n, k]ᵀ`. Both maps cut tiles of 64 lines by 64 columns.
#[kernel(tier = Sm90a, max_threads = THREADS + warp::SIZE)]
pub fn cluster(x: TensorMap, w: TensorMap, y: GlobalMut<f32>, m: u32, n: u32, k: u32) {
    let barriers = shared_array::<u64, { 2 * STAGES as usize }>();
    let ring = Ring::new(barriers, dynamic_shared(), STAGES, STAGE_BYTES, Release::ByLane);
    let mut ring = ring.shared_by(BLOCKS);
    if warp::warp_id() == 0 {
        ring.init(THREADS / warp::SIZE);
    }
    cluster::sync();

    let (first_token, first_row) = (thread::block_idx_x() * TILE, thread::block_idx_y() * TILE);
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
            if column / TILE % BLOCKS == cluster::rank() {
                let w_tile = SwizzledTile::new(x_tile.offset(TILE * TILE));
                full.multicast_tile(w_tile, w, first_row, column);
            }
        }
    }
    cluster::sync();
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

/// The blocks of the grid, the threads of each, their dynamic shared memory, and their clusters.
#[cfg(not(target_os = "cuda"))]
pub fn launch(m: u32, n: u32) -> simt::LaunchConfig {
    let grid = (m.div_ceil(TILE).next_multiple_of(BLOCKS), n / TILE);
    simt::LaunchConfig::new(grid, THREADS + warp::SIZE)
        .cluster(BLOCKS)
        .shared_bytes(STAGES * STAGE_BYTES)
}
