//! The same function places a chunk for the copy and finds it for `ldmatrix`, so nothing else has to know
//! about the swizzle. To see what it saves, look at the profile with the XOR left out of the tokens' tile.
//!
//! Each operand is now read from global memory once for 64 outputs, in whole lines.

use core::array::from_fn;

use compat::f16;
use simt::tensor::{AccumulatorTile, Fragment, OperandTile, SwizzledTile};
use simt::{Global, GlobalMut, Shared, kernel, shared_array, thread, warp};

const TILE: u32 = 64;
const THREADS: u32 = 128;

/// `y[m, n] = x[m, k] · w[n, k]ᵀ`.
#[kernel(max_threads = THREADS)]
pub fn swizzle(x: Global<f16>, w: Global<f16>, y: GlobalMut<f32>, m: u32, n: u32, k: u32) {
    let x_tile = shared_array::<f16, { (TILE * TILE) as usize }>();
    let w_tile = shared_array::<f16, { (TILE * TILE) as usize }>();
    let (first_token, first_row) = (TILE * thread::block_idx_y(), TILE * thread::block_idx_x());

    let mut sums = AccumulatorTile::<8>::ZERO;
    for first_column in (0..k).step_by(TILE as usize) {
        for turn in 0..4 {
            let (line, chunk) =
                (16 * turn + thread::thread_idx_x() / 8, thread::thread_idx_x() % 8);
            let (token, column) = ((first_token + line).min(m - 1), first_column + 8 * chunk);
            let activations: [f16; 8] = x.load_vector(token * k + column);
            let weights: [f16; 8] = w.load_vector((first_row + line) * k + column);
            chunk_in(x_tile, line, chunk).store_vector(0_u32, activations);
            chunk_in(w_tile, line, chunk).store_vector(0_u32, weights);
        }
        thread::sync_threads();
        let tokens = own_tokens(x_tile);
        for half in 0..2 {
            for fragment in 0..8 {
                let [left, right] = SwizzledTile::new(w_tile).load_b(fragment as u32, half as u32);
                warp::mma(tokens[2 * half], left, &mut sums[fragment]);
                warp::mma(tokens[2 * half + 1], right, &mut sums[fragment]);
            }
        }
        thread::sync_threads();
    }
    sums.for_each(|token, row, sum| {
        let token = first_token + 16 * warp::warp_id() + token;
        if token < m {
            y.store(token * n + first_row + row, sum);
        }
    });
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

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(m: u32, n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new((n / TILE, m.div_ceil(TILE)), THREADS)
}
