//! One call replaces 16 loads and 32 `mma`s in each warp, and the weights never enter a register.
//!
//! The order is: wait for your own copies, make them visible to the tensor cores, and then tell the others.
//! A fence before the wait would come too early for the bytes that had yet to land.

use core::array::from_fn;

use compat::f16;
use simt::barrier::fence_async;
use simt::tensor::{AccumulatorTile, Fragment, OperandTile, SwizzledTile};
use simt::{
    Global, GlobalMut, Shared, async_copy, dynamic_shared, kernel, thread, warp, warpgroup,
};

const TILE: u32 = 64;
const THREADS: u32 = 128;
const STAGES: u32 = 3;
const STAGE_BYTES: u32 = 2 * TILE * TILE * size_of::<f16>() as u32;

/// `y[m, n] = x[m, k] · w[n, k]ᵀ`.
#[kernel(tier = Sm90a, max_threads = THREADS)]
pub fn wgmma(x: Global<f16>, w: Global<f16>, y: GlobalMut<f32>, m: u32, n: u32, k: u32) {
    let (first_token, first_row) = (TILE * thread::block_idx_y(), TILE * thread::block_idx_x());
    let start_copies = |step: u32| {
        if step < k / TILE {
            let (x_tile, w_tile) = tiles_of(step);
            for turn in 0..4 {
                let (line, chunk) =
                    (16 * turn + thread::thread_idx_x() / 8, thread::thread_idx_x() % 8);
                let (token, column) = ((first_token + line).min(m - 1), step * TILE + 8 * chunk);
                async_copy::start(chunk_in(x_tile, line, chunk), x.offset(token * k + column));
                async_copy::start(
                    chunk_in(w_tile, line, chunk),
                    w.offset((first_row + line) * k + column),
                );
            }
        }
        async_copy::commit();
    };

    start_copies(0);
    start_copies(1);
    let mut sums = AccumulatorTile::<8>::ZERO;
    for step in 0..k / TILE {
        async_copy::wait::<1>();
        fence_async();
        thread::sync_threads();
        start_copies(step + 2);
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
