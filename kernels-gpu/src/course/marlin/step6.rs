//! Step 6: *store the weights in the order of their use*, which is Marlin's [`Interleaved`] layout.
//!
//! The pipeline is step 5's. But a stage is now one stretch of bytes, which the producers copy without
//! knowing what it holds, and one mask takes two codes out of a word at once. Consumer warp `w` has
//! columns `256w..256w + 256` of a stage, and lane `4g + t` a tensor core's part of each 16 by 16:
//!
//! ```text
//! column    0 1   2 3   4 5   6 7   8 9  ..  14 15
//! row 0     lane 0   1     2     3     0         3
//! row 1          4   5     6     7     4         7
//!   ..
//! row 8          0   1     2     3     0         3
//! ```
//!
//! Lanes read neighbouring weights, and either the same activations or neighbouring ones: so no two ever
//! want different words of one bank.

use core::array::from_fn;

use compat::f16;
use simt::barrier::NamedBarrier;
use simt::tensor::{OperandTile, Position};
use simt::{Shared, fma, kernel, shared_array, thread, warp};

use super::double_buffer::{SIDE, STAGE, WARPS, consume, produce};
use crate::formats::fragments::CHUNK;
use crate::formats::fragments::{Decoder, Step, group_bytes};
use crate::formats::layout::{GROUP_ROWS, Tiled, Weights};
use crate::formats::marlin::{BLOCK, Interleaved};
use crate::formats::{Float, Matrix, SUB_BLOCK};
use crate::matmul::epilogue::Epilogue;

/// The threads of a block.
pub const THREADS: u32 = 2 * SIDE;
/// The rows of a block.
pub const ROWS: u32 = GROUP_ROWS;
const WARP_COLUMNS: u32 = STAGE / WARPS;
/// The weights of a stage, if their groups are of the smallest size.
const BUFFER_BYTES: u32 = group_bytes::<Interleaved<32>>(STAGE);

/// Launch a block for each [`ROWS`] rows along x, and each token along y.
#[kernel(max_threads = THREADS, D in crate::marlin_formats!)]
pub fn step6<D: Decoder<Operand = f16>>(x: Matrix<f16>, w: Weights<D, Tiled>, y: Epilogue) {
    let activations = shared_array::<f16, { 2 * STAGE as usize }>();
    let weights = shared_array::<u8, { 2 * BUFFER_BYTES as usize }>();
    let warp_sums = shared_array::<f32, { (WARPS * ROWS) as usize }>();
    let (token, warp, own) =
        (thread::block_idx_y(), warp::broadcast_warp_id(), thread::thread_idx_x());

    if warp >= WARPS {
        return produce(w.columns, |stage| {
            let before = (stage.first_column / BLOCK) as usize * group_bytes::<D>(BLOCK) as usize;
            let source = w.row_group(thread::block_idx_x()).offset(before);
            // Past the end a thread copies the last 16 bytes once more, to where nothing reads them.
            let offset = |i: usize| 16 * (i as u32 * SIDE + own - SIDE);
            let last = group_bytes::<D>(stage.columns) - 16;
            let loaded: [[u8; 16]; (BUFFER_BYTES / 16 / SIDE) as usize] =
                from_fn(|i| source.load_vector(offset(i).min(last)));
            stage.copy_activations(x.row(token), activations);
            for i in 0..loaded.len() {
                weights.store_vector(stage.buffer * BUFFER_BYTES + offset(i), loaded[i]);
            }
        });
    }

    let mut partials = [0.0; 2];
    consume(w.columns, |stage| {
        let first = warp * WARP_COLUMNS;
        let weights = weights.offset(stage.buffer * BUFFER_BYTES + group_bytes::<D>(first));
        let activations = activations.offset(stage.buffer * STAGE + first);
        for chunk in 0..WARP_COLUMNS / CHUNK {
            if first + chunk * CHUNK < stage.columns {
                multiply::<D>(weights, activations, chunk, &mut partials);
            }
        }
    });

    // Four lanes share a row, and so do the four consumer warps.
    for half in 0..2 {
        let sum = warp::reduce::<4, _>(partials[half], |a, b| a + b);
        if own.is_multiple_of(4) {
            warp_sums.store(warp * ROWS + Position::row_in_half(half), sum);
        }
    }
    NamedBarrier::new(2, SIDE).sync();
    if own < ROWS {
        let sum: f32 = (0..WARPS).map(|warp| warp_sums.load(warp * ROWS + own)).sum();
        y.store(token, thread::block_idx_x() * ROWS + own, sum * w.scale);
    }
}

// ANCHOR: multiply
/// Adds this lane's part of a chunk to the sums of its two rows.
fn multiply<D: Decoder<Operand = f16>>(
    weights: Shared<u8>,
    activations: Shared<f16>,
    chunk: u32,
    partials: &mut [f32; 2],
) {
    let weights: OperandTile<f16, 4> = Step::<D>::new(weights).decode(chunk);
    let activations = activations.offset(Position::first_column());
    for step in 0..CHUNK / SUB_BLOCK {
        let first_column = chunk * CHUNK + step * SUB_BLOCK;
        // A fragment's words are `[left, right eight columns][upper, lower row]`, of two weights each.
        let words: [[[f16; 2]; 2]; 2] = bytemuck::cast(weights[step as usize].words());
        for side in 0..2 {
            let x: [f16; 2] = activations.load_vector(first_column + 8 * side as u32);
            for half in 0..2 {
                for i in 0..2 {
                    partials[half] =
                        fma(words[side][half][i].widen(), x[i].widen(), partials[half]);
                }
            }
        }
    }
}
// ANCHOR_END: multiply
