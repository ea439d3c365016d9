//! Tensor cores on Ampere: `mma`, fed by a pipeline of asynchronous copies.
//!
//! A block owns a tile of 128 rows by up to 64 tokens, and each of its eight warps one group of rows.
//! The idea is to *compute one step while the next few are on their way*: shared memory has up to four
//! stages, each with a step of the weights as they are stored, and of the packed activations.

use core::marker::PhantomData;

use simt::tensor::{Accumulator, SwizzledTile};
use simt::{
    Global, GlobalMut, Shared, Tier, async_copy, dynamic_shared, grid, kernel, thread, warp,
};

use super::{copy, multiply_slice};
use crate::formats::fragments::{CHUNK, OCTET, chunk_bytes};
use crate::formats::fragments::{Decoder, group_bytes, group_source, step_values};
use crate::matmul::Problem;
use crate::matmul::epilogue::Output;
use crate::matmul::epilogue::tile::{Factors, Outputs};
use crate::matmul::schedule::stream_k::Schedule;

/// The groups of rows in a tile.
pub const GROUPS: u32 = 8;
/// The threads of a block.
pub const THREADS: u32 = GROUPS * warp::SIZE;
const MOST_STAGES: u32 = 4;

const fn activation_bytes<D: Decoder>(octets: usize) -> u32 {
    D::STEP / CHUNK * chunk_bytes(octets)
}

const fn stage_bytes<D: Decoder>(octets: usize) -> u32 {
    activation_bytes::<D>(octets) + GROUPS * group_bytes::<D>(D::STEP)
}

/// The dynamic shared memory that a block takes: on Hopper, just under half a multiprocessor's.
///
/// It takes this much even if its stages need less. Blocks of an overlapping launch start wherever
/// there is room, and if a third fitted, some multiprocessors would get three while others got one.
pub const fn shared_bytes(tier: Tier) -> u32 {
    if matches!(tier, Tier::Sm90a) { 108 << 10 } else { Tier::Sm80.max_shared_bytes() }
}

/// The stages that it uses. It needs two, which K-quants with 64 tokens may not have room for.
///
/// More are not better. A block starts its copies while the kernels before are still running, whose last
/// loads and stores then queue behind them. That costs most with the fewest tokens, whose launches are short.
pub fn stages<D: Decoder>(octets: usize) -> u32 {
    let columns_ahead = if octets == 2 { 256 } else { 512 };
    (1 + columns_ahead / D::STEP)
        .min(shared_bytes(Tier::Sm80) / stage_bytes::<D>(octets))
        .min(MOST_STAGES)
}

/// `x` and `factors` come from [`pack`]. Launch the blocks that `schedule` was made for. It may overlap
/// the kernel before.
#[kernel(
    tier = Sm80,
    // With few tokens, two blocks run side by side. A bound past their size caps their registers, which
    // leaves room for the next kernels to start.
    max_threads = if OCTETS == 2 { 352 } else { THREADS },
    min_blocks = if OCTETS == 2 { 2 } else { 1 },
    D in crate::tensor_formats!,
    OCTETS in [2, 4, 8],
)]
pub fn gemm_mma<D: Decoder, const OCTETS: usize>(
    x: Global<u8>,
    factors: Factors,
    w: Global<u8>,
    y: Output,
    partials: GlobalMut<Accumulator>,
    problem: Problem,
    schedule: Schedule,
) {
    grid::allow_next();
    let schedule = schedule.of_band(thread::block_idx_y());
    let (group, ahead) = (warp::broadcast_warp_id(), stages::<D>(OCTETS).max(2) - 1);

    for piece in schedule.pieces() {
        let x = x.offset(
            schedule.token_tile(piece.tile) as usize
                * crate::matmul::prologue::tile_bytes(problem.k, OCTETS as u32 * OCTET),
        );
        let stage = |step: u32| Stage::<D, OCTETS>::of(step, piece.steps.end, group, problem);
        let w = group_source(w, problem, schedule.first_group(piece.tile) + group);

        (0..ahead).for_each(|i| stage(piece.steps.start + i).copy_weights(w));
        grid::wait_for_previous();
        for i in 0..ahead {
            stage(piece.steps.start + i).copy_activations(x);
            async_copy::commit();
        }

        let mut sums = [[0.0; 4]; OCTETS];
        for step in piece.steps.clone() {
            copy::wait_for_oldest(ahead);
            // This also frees the previous step's stage, which the next copies go to.
            thread::sync_threads();
            stage(step + ahead).copy_weights(w);
            stage(step + ahead).copy_activations(x);
            async_copy::commit();
            stage(step).multiply(&mut sums);
        }
        let outputs = Outputs { y, partials, schedule, tile: piece.tile, group };
        outputs.store_piece(&sums, outputs.factors(factors));
        thread::sync_threads();
    }
}

/// A step's place in shared memory, as one warp sees it.
struct Stage<D, const OCTETS: usize> {
    activations: Shared<u8>,
    weights: Shared<u8>,
    format: PhantomData<D>,
    step: u32,
    /// None past the end of the piece, so that copying there does nothing.
    values: u32,
}

impl<D: Decoder, const OCTETS: usize> Stage<D, OCTETS> {
    fn of(step: u32, end: u32, group: u32, problem: Problem) -> Self {
        let activations =
            dynamic_shared::<u8>().offset(step % stages::<D>(OCTETS) * stage_bytes::<D>(OCTETS));
        let weights =
            activations.offset(activation_bytes::<D>(OCTETS) + group * group_bytes::<D>(D::STEP));
        Self {
            activations,
            weights,
            format: PhantomData,
            step,
            values: if step < end { step_values::<D>(problem, D::STEP, step) } else { 0 },
        }
    }

    /// The warp copies its own group.
    fn copy_weights(&self, group: Global<u8>) {
        let source = group.offset(self.step as usize * group_bytes::<D>(D::STEP) as usize);
        let bytes = [self.values, D::STEP].map(group_bytes::<D>);
        copy::start(self.weights, source, bytes, warp::lane_id(), warp::SIZE);
    }

    /// The block copies them together.
    fn copy_activations(&self, tile: Global<u8>) {
        let source = tile.offset(self.step as usize * activation_bytes::<D>(OCTETS) as usize);
        let bytes = [self.values, D::STEP].map(|values| values / CHUNK * chunk_bytes(OCTETS));
        copy::start(self.activations, source, bytes, thread::thread_idx_x(), THREADS);
    }

    fn multiply(&self, sums: &mut [[f32; 4]; OCTETS]) {
        for chunk in 0..D::STEP / CHUNK {
            if chunk * CHUNK >= self.values {
                break;
            }

            let tile =
                SwizzledTile::new(self.activations.offset(chunk * chunk_bytes(OCTETS)).cast());
            for half in 0..2 {
                multiply_slice(D::fragments(self.weights, 2 * chunk + half), tile, half, sums);
            }
        }
    }
}
