//! The two matmuls on a tile of keys and values, with `mma`.
//!
//! One `ldmatrix` fetches 16 keys by 16 columns as four 8 × 8 matrices, for which each lane gives the
//! address of one row. That makes two B operands, which serve all the warp's M tiles.

use core::array::from_fn;

use compat::f16;
use simt::tensor::{AccumulatorTile, Fragment, FragmentA, OperandTile};
use simt::warp;

use super::tile::{CHUNK_COLUMNS, SharedTile, below};

/// `scores += Q · Kᵀ`, but for the steps that lie past the keys' `columns`. `queries(m_tile, step)` gives 16 columns of an M tile.
pub fn add_scores<const D: u32, const M_TILES: usize, const FRAGMENTS: usize>(
    queries: impl Fn(usize, usize) -> FragmentA<f16>,
    k: SharedTile<D>,
    columns: u32,
    scores: &mut [AccumulatorTile<FRAGMENTS>; M_TILES],
) {
    const { assert!(FRAGMENTS.is_multiple_of(2), "keys are loaded 16 at a time") };
    // The matrices are the left and the right chunk of the first 8 keys, and then of the next 8.
    let (matrix, matrix_row) = (warp::lane_id() / 8, warp::lane_id() % 8);
    let (lane_key, lane_chunk) = (matrix / 2 * 8 + matrix_row, matrix % 2);

    for step in 0..D.div_ceil(16) {
        if 16 * step >= columns {
            return;
        }
        let q: [_; M_TILES] = from_fn(|m_tile| queries(m_tile, step as usize));
        let of_first_keys = k.chunk(lane_key, lane_chunk, 16 * step / CHUNK_COLUMNS);
        for pair in 0..FRAGMENTS / 2 {
            let keys = warp::load_matrices(below(of_first_keys, 16 * pair as u32));
            for m_tile in 0..M_TILES {
                multiply_pair(q[m_tile], keys, &mut scores[m_tile], pair);
            }
        }
    }
}

/// `outputs += weights · V`, but for the fragments that lie past the values' `columns`.
pub fn add_values<
    const D: u32,
    const M_TILES: usize,
    const STEPS: usize,
    const FRAGMENTS: usize,
>(
    weights: &[OperandTile<f16, STEPS>; M_TILES],
    v: SharedTile<D>,
    columns: u32,
    outputs: &mut [AccumulatorTile<FRAGMENTS>; M_TILES],
) {
    const { assert!(FRAGMENTS.is_multiple_of(2), "values are loaded 16 columns at a time") };
    /// Left alone, the assembler would load so far ahead that registers spill. A barrier stops it.
    const LOADS_PER_BARRIER: usize = 4;
    // The matrices are the left chunk of the first and of the next 8 keys, and then the right chunk.
    let (lane_key, lane_chunk) = (warp::lane_id() % 16, warp::lane_id() / 16);

    for step in 0..STEPS {
        for pair in 0..FRAGMENTS / 2 {
            if pair % LOADS_PER_BARRIER == 0 {
                warp::sync_warp();
            }
            let column = 16 * pair as u32;
            if column >= columns {
                continue;
            }
            let of_first_keys = v.chunk(lane_key, lane_chunk, column / CHUNK_COLUMNS);
            // Here the sum runs over keys, which are the rows.
            let values = warp::load_matrices_transposed(below(of_first_keys, 16 * step as u32));
            for m_tile in 0..M_TILES {
                multiply_pair(weights[m_tile][step], values, &mut outputs[m_tile], pair);
            }
        }
    }
}

/// Multiplies `a` with the two B operands in `b`, into a `pair` of neighbouring fragments of `c`.
fn multiply_pair<const FRAGMENTS: usize>(
    a: FragmentA<f16>,
    b: [u32; 4],
    c: &mut AccumulatorTile<FRAGMENTS>,
    pair: usize,
) {
    warp::mma(a, Fragment::new([b[0], b[1]]), &mut c[2 * pair]);
    warp::mma(a, Fragment::new([b[2], b[3]]), &mut c[2 * pair + 1]);
}
