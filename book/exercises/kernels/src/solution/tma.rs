//! The mbarrier says that a stage is *full*. `sync_threads` is still needed to say that one is *empty*, and
//! its first call also tells everyone that the barriers have been set up.
//!
//! No fence is needed, since TMA and `wgmma` reach shared memory by the same path.

use core::array::from_fn;

use compat::f16;
use simt::barrier::MBarrier;
use simt::tensor::{AccumulatorTile, Fragment, OperandTile, SwizzledTile};
use simt::{
    GlobalMut, Shared, TensorMap, dynamic_shared, kernel, shared_array, thread, warp, warpgroup,
};

const TILE: u32 = 64;
const THREADS: u32 = 128;
const STAGES: u32 = 3;
const STAGE_BYTES: u32 = 2 * TILE * TILE * size_of::<f16>() as u32;

/// `y[m, n] = x[m, k] · w[n, k]ᵀ`. Both maps cut tiles of 64 lines by 64 columns.
#[kernel(tier = Sm90a, max_threads = THREADS)]
pub fn tma(x: TensorMap, w: TensorMap, y: GlobalMut<f32>, m: u32, n: u32, k: u32) {
    let barriers = shared_array::<u64, { STAGES as usize }>();
    let full = |step: u32| MBarrier::at(barriers.offset(step % STAGES));
    let (first_token, first_row) = (TILE * thread::block_idx_y(), TILE * thread::block_idx_x());
    let is_copier = thread::thread_idx_x() == 0;
    let start_copies = |step: u32| {
        if is_copier && step < k / TILE {
            let (x_tile, w_tile) = tiles_of(step);
            full(step).arrive_expecting(STAGE_BYTES);
            full(step).copy_tile(SwizzledTile::new(x_tile), x, first_token, step * TILE);
            full(step).copy_tile(SwizzledTile::new(w_tile), w, first_row, step * TILE);
        }
    };

    if is_copier {
        (0..STAGES).for_each(|stage| full(stage).init(1));
    }
    start_copies(0);
    start_copies(1);
    let mut sums = AccumulatorTile::<8>::ZERO;
    for step in 0..k / TILE {
        thread::sync_threads();
        start_copies(step + 2);
        full(step).wait(step / STAGES % 2);
        let (x_tile, w_tile) = tiles_of(step);
        let tokens = own_tokens(x_tile);
        warpgroup::issue(&tokens, SwizzledTile::new(w_tile), &mut sums);
        warpgroup::wait::<0>(&mut sums);
    }
    sums.for_each(|token, row, sum| {
        let token = first_token + 16 * warp::warp_id() + token;
        if token < m {
            y.store(token * n + first_row + row, sum);
        }
    });
}

/// The tile of tokens and the tile of weights that hold a step.
fn tiles_of(step: u32) -> (Shared<f16>, Shared<f16>) {
    let stage = dynamic_shared::<u8>().offset(step % STAGES * STAGE_BYTES).cast();
    (stage, stage.offset(TILE * TILE))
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
    simt::LaunchConfig::new((n / TILE, m.div_ceil(TILE)), THREADS)
        .shared_bytes(STAGES * STAGE_BYTES)
}
