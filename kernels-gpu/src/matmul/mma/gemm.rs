//! Tensor cores before Hopper: `mma`, fed by a pipeline of asynchronous copies.
//!
//! A thread block owns a tile of 128 rows by up to 64 tokens, and each of its eight warps one row group.
//! The idea is to *compute one step while the next few are on their way*: shared memory has up to four
//! stages, each with a step of the weights as they are stored, and of the packed activations.
//!
//! Turing's copies aren't asynchronous. There a block has one stage, which leaves room for a second block to
//! multiply while the first one copies.

use core::marker::PhantomData;

use compat::DType;
use simt::tensor::{AccumulatorTile, SwizzledTile};
use simt::{Global, Shared, Tier, async_copy, dynamic_shared, grid, kernel, thread, tier, warp};

use super::copy::{self, Copiers};
use super::multiply_pair;
use crate::formats::fragments::{
    CHUNK, Decoder, Encoding, Operand, Step, group_bytes, step_values,
};
use crate::formats::layout::{Tiled, Weights};
use crate::matmul::epilogue::grouped::GroupedEpilogue;
use crate::matmul::epilogue::tile::GemmEpilogue;
use crate::matmul::prologue::packed::{Packed, chunk_bytes};
use crate::matmul::schedule::grouped::Grouped;
use crate::matmul::schedule::stream_k::StreamK;
use crate::matmul::schedule::{Activations, Schedule};

/// The row groups in a tile.
pub const ROW_GROUPS: u32 = 8;
/// The threads of a block.
pub const THREADS: u32 = ROW_GROUPS * warp::SIZE;
const MOST_STAGES: u32 = 4;
/// The fragments of the smallest tile, of which two blocks run side by side.
const FEW_FRAGMENTS: u32 = 2;

/// The bytes of `values` columns of a tile of activations.
const fn activation_bytes(values: u32, fragments: u32) -> u32 {
    values / CHUNK * chunk_bytes(fragments)
}

const fn stage_bytes<D: Decoder>(fragments: u32) -> u32 {
    activation_bytes(D::STEP, fragments) + ROW_GROUPS * group_bytes::<D>(D::STEP)
}

/// The stages that it has from Ampere on, where a step of K-quants with 64 tokens may leave room for only one.
///
/// More are not better. A block starts its copies while the kernels before are still running, whose last
/// loads and stores then queue behind them. That costs most with the fewest tokens, whose launches are short.
pub fn pipelined_stages<D: Decoder>(fragments: u32) -> u32 {
    let columns_ahead = if fragments == FEW_FRAGMENTS { 256 } else { 512 };
    let that_fit = Tier::Sm80.max_shared_bytes() / stage_bytes::<D>(fragments);
    (1 + columns_ahead / D::STEP).min(that_fit).min(MOST_STAGES)
}

/// The dynamic shared memory that a block takes.
///
/// On Hopper that is just under half a multiprocessor's, even if its stages need less. Blocks of an overlapping
/// launch start wherever there is room, and if a third fitted, some multiprocessors would get three while
/// others got one.
pub const fn shared_bytes<D: Decoder>(fragments: u32, tier: Tier) -> u32 {
    match tier {
        Tier::Sm75 => stage_bytes::<D>(fragments),
        Tier::Sm90a => 108 << 10,
        _ => Tier::Sm80.max_shared_bytes(),
    }
}

/// How many blocks a multiprocessor runs at once.
pub const fn blocks_at_once<D: Decoder>(fragments: u32, tier: Tier) -> u32 {
    let fit_twice = 2 * shared_bytes::<D>(fragments, tier) <= tier.max_shared_bytes();
    let is_worth_it = fragments == FEW_FRAGMENTS || matches!(tier, Tier::Sm75);
    // Of the formats whose stages fit twice, this has the most to unpack: too much beside a wide tile's sums.
    let would_spill = fragments == 8 && matches!(D::ENCODING, Encoding::Ggml(DType::Q5_1));
    if fit_twice && is_worth_it && !would_spill { 2 } else { 1 }
}

/// Launch the blocks that `schedule` was made for. It may overlap the kernel before. Turing has no bf16.
#[kernel(
    // A bound past the blocks' size caps their registers, which leaves room for the next kernels to start.
    max_threads = if FRAGMENTS as u32 == FEW_FRAGMENTS && !D::READS_A_GRID { 352 } else { THREADS },
    min_blocks = blocks_at_once::<D>(FRAGMENTS as u32, simt::tier()),
    D in crate::tensor_formats!,
    FRAGMENTS in [2, 4, 8],
)]
pub fn gemm_mma<D: Decoder, const FRAGMENTS: usize>(
    x: Packed<Operand<D>>,
    w: Weights<D, Tiled>,
    y: GemmEpilogue,
    schedule: StreamK,
) {
    grid::allow_next();
    let schedule = schedule.of_cohort(thread::block_idx_y());
    mainloop::<D, FRAGMENTS, _>(x, w, schedule, |tile, group, sums| {
        y.of_warp(schedule, tile, group).store_work_tile(sums)
    });
}

/// The fragments of a tile of slots: the most that leave every format two stages.
pub const EXPERT_FRAGMENTS: usize = 4;

/// The same for experts, of which `w` is the first. Launch as many blocks as run at once.
#[kernel(max_threads = THREADS, D in crate::expert_formats!)]
pub fn gemm_mma_experts<D: Decoder>(
    x: Packed<Operand<D>>,
    w: Weights<D, Tiled>,
    y: GroupedEpilogue,
    schedule: Grouped,
) {
    grid::allow_next();
    grid::wait_for_previous();
    mainloop::<D, EXPERT_FRAGMENTS, _>(x, w, schedule, |tile, group, sums| {
        y.store(schedule, tile, group, sums)
    });
}

// ANCHOR: kernel
/// Each warp hands its sums to `store`, with their tile and its row group in that.
#[inline(always)]
fn mainloop<D: Decoder, const FRAGMENTS: usize, S: Schedule>(
    x: Packed<Operand<D>>,
    w: Weights<D, Tiled>,
    schedule: S,
    store: impl Fn(u32, u32, &AccumulatorTile<FRAGMENTS>),
) {
    const {
        let fits = stage_bytes::<D>(FRAGMENTS as u32) <= Tier::Sm75.max_shared_bytes();
        assert!(fits, "one stage must fit in every card's shared memory");
    }
    let group = warp::broadcast_warp_id();
    let steps_ahead = Stage::<D, FRAGMENTS>::count() - 1;

    for work in schedule.work_tiles() {
        let activations = schedule.activations(work.tile, x);
        let weights =
            schedule.weights(work.tile, w).row_group(schedule.first_group(work.tile) + group);
        let stage = |step: u32| Stage::<D, FRAGMENTS>::of(step, work.steps.end, group, w.columns);

        for_each_ahead(steps_ahead, |i| stage(work.steps.start + i).copy_weights(weights));
        grid::wait_for_previous();
        for_each_ahead(steps_ahead, |i| {
            stage(work.steps.start + i).copy_activations::<S>(activations);
            async_copy::commit();
        });

        let mut sums = AccumulatorTile::<FRAGMENTS>::ZERO;
        for step in work.steps.clone() {
            if steps_ahead > 0 {
                copy::wait_for_oldest(steps_ahead);
            }
            // This also frees the previous step's stage, which the next copies go to.
            thread::sync_threads();
            stage(step + steps_ahead).copy_weights(weights);
            stage(step + steps_ahead).copy_activations::<S>(activations);
            async_copy::commit();
            if steps_ahead == 0 {
                async_copy::wait::<0>();
                thread::sync_threads();
            }
            stage(step).multiply(&mut sums);
        }
        store(work.tile, group, &sums);
        thread::sync_threads();
    }
}
// ANCHOR_END: kernel

/// A loop that unrolls, though its length depends on the tier, which is no constant yet.
fn for_each_ahead(steps_ahead: u32, work: impl Fn(u32)) {
    (0..MOST_STAGES - 1).filter(|&i| i < steps_ahead).for_each(work);
}

/// A step's place in shared memory, as one warp sees it.
struct Stage<D, const FRAGMENTS: usize> {
    activations: Shared<u8>,
    weights: Shared<u8>,
    step: u32,
    /// None past the end of the work tile, so that copying there does nothing.
    values: u32,
    format: PhantomData<D>,
}

impl<D: Decoder, const FRAGMENTS: usize> Stage<D, FRAGMENTS> {
    const ACTIVATION_BYTES: u32 = activation_bytes(D::STEP, FRAGMENTS as u32);
    const GROUP_BYTES: u32 = group_bytes::<D>(D::STEP);

    fn count() -> u32 {
        if tier() == Tier::Sm75 { 1 } else { pipelined_stages::<D>(FRAGMENTS as u32) }
    }

    fn of(step: u32, end: u32, group: u32, columns: u32) -> Self {
        let in_the_pipeline = step % pipelined_stages::<D>(FRAGMENTS as u32);
        let index = if tier() == Tier::Sm75 { 0 } else { in_the_pipeline };
        let activations = dynamic_shared::<u8>().offset(index * stage_bytes::<D>(FRAGMENTS as u32));
        Self {
            activations,
            weights: activations.offset(Self::ACTIVATION_BYTES + group * Self::GROUP_BYTES),
            step,
            values: if step < end { step_values::<D>(columns, D::STEP, step) } else { 0 },
            format: PhantomData,
        }
    }

    /// The warp copies its own row group.
    fn copy_weights(&self, group: Global<u8>) {
        let source = group.offset(self.step as usize * Self::GROUP_BYTES as usize);
        Copiers::warp(Self::GROUP_BYTES).start(self.weights, source, group_bytes::<D>(self.values));
    }

    /// The block copies them together.
    fn copy_activations<S: Schedule>(&self, tile: Activations) {
        let (part_bytes, stride) = match S::HAS_PACKED_TILES {
            true => (Self::ACTIVATION_BYTES, Self::ACTIVATION_BYTES),
            false => (chunk_bytes(FRAGMENTS as u32), tile.chunk_stride),
        };
        let (parts, bytes) =
            (Self::ACTIVATION_BYTES / part_bytes, activation_bytes(self.values, FRAGMENTS as u32));
        for part in 0..parts {
            let (source, done) = (
                tile.start.offset((self.step * parts + part) as usize * stride as usize),
                part * part_bytes,
            );
            let wanted = if parts == 1 {
                bytes
            } else if done < bytes {
                part_bytes
            } else {
                0
            };
            Copiers::block(THREADS, part_bytes).start(
                self.activations.offset(done),
                source,
                wanted,
            );
        }
    }

    // LLVM would leave a call where two kernels share an instance, and the sums would go through local memory.
    #[inline(always)]
    fn multiply(&self, sums: &mut AccumulatorTile<FRAGMENTS>) {
        let weights = Step::<D>::new(self.weights);
        for chunk in 0..D::STEP / CHUNK {
            if chunk * CHUNK >= self.values {
                break;
            }
            let activations = self.activations.offset(chunk * chunk_bytes(FRAGMENTS as u32));
            let decoded = weights.decode(chunk);
            for half in 0..2 {
                let pair = [decoded[2 * half], decoded[2 * half + 1]];
                multiply_pair(pair, SwizzledTile::new(activations.cast()), half as u32, sums);
            }
        }
    }
}
