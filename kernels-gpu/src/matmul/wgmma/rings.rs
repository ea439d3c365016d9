//! The two rings of shared memory that feed the [GEMM](super::gemm) on `wgmma`, and their producers.
//!
//! With a ring of its own, the weights' producer needn't wait for the previous kernel: the first step is
//! there by the time that the activations exist.

use core::marker::PhantomData;
use core::ops::Range;

use simt::pipeline::{Release, Ring, stages_that_fit};
use simt::tensor::SwizzledTile;
use simt::{Shared, dynamic_shared, grid, shared_array};

use super::tokens::Tokens;
use crate::formats::SUPER_BLOCK;
use crate::formats::fragments::{CHUNK, Decoder, Operand, group_bytes, step_values};
use crate::formats::layout::{GROUP_ROWS, Tiled, Weights};
use crate::matmul::prologue::packed::chunk_bytes;
use crate::matmul::schedule::{Schedule, WorkTile};

/// The most row groups in a tile.
pub const ROW_GROUPS: u32 = 16;
/// A tile with up to this many fragments has few sums, and small chunks of activations.
pub(super) const NARROW: usize = 8;
pub(super) const MOST_STAGES: u32 = 8;

/// The values along K in a step. Each costs the producer a copy for each row group, so they are long if they can be.
pub const fn step_size<D: Decoder>() -> u32 {
    /// With any more, only two stages of the largest tile would fit beside the activations.
    const MOST_GROUP_BYTES: u32 = 3 << 10;
    if group_bytes::<D>(SUPER_BLOCK) <= MOST_GROUP_BYTES { SUPER_BLOCK } else { D::STEP }
}

/// The chunks of activations in a stage. A narrow one is multiplied so soon that waiting for each would show.
const fn stage_chunks<D: Decoder>(fragments: usize) -> u32 {
    if fragments <= NARROW && step_size::<D>() > CHUNK { 2 } else { 1 }
}

/// The shared memory of a ring.
#[derive(Clone, Copy)]
pub(super) struct RingSize {
    pub stages: u32,
    pub stage_bytes: u32,
}

impl RingSize {
    const fn of_activations<D: Decoder>(fragments: u32) -> Self {
        let (chunks, in_a_stage) = (
            if fragments as usize <= NARROW { 8 } else { 5 },
            stage_chunks::<D>(fragments as usize),
        );
        Self { stages: chunks / in_a_stage, stage_bytes: in_a_stage * chunk_bytes(fragments) }
    }

    /// The weights get all the memory that is left, so a tile of fewer row groups has more stages.
    const fn of_weights<D: Decoder>(fragments: u32, row_groups: u32) -> Self {
        let taken = Self::of_activations::<D>(fragments).bytes();
        Self::filling_the_rest(taken, row_groups * group_bytes::<D>(step_size::<D>()))
    }

    /// As many stages as fit beside what is `taken`.
    #[inline]
    pub const fn filling_the_rest(taken: u32, stage_bytes: u32) -> Self {
        Self { stages: stages_that_fit(taken, stage_bytes, MOST_STAGES), stage_bytes }
    }

    pub const fn bytes(self) -> u32 {
        self.stages * self.stage_bytes
    }
}

/// The dynamic shared memory of both rings, for tiles of these `fragments` and `row_groups`.
pub const fn shared_bytes<D: Decoder>(fragments: u32, row_groups: u32) -> u32 {
    RingSize::of_activations::<D>(fragments).bytes()
        + RingSize::of_weights::<D>(fragments, row_groups).bytes()
}

/// The fewest stages that the ring of weights can have.
pub(super) const fn least_stages<D: Decoder>(fragments: usize) -> u32 {
    RingSize::of_weights::<D>(fragments as u32, ROW_GROUPS).stages
}

/// One thread's place in both rings.
#[derive(Clone, Copy)]
pub(super) struct Rings {
    pub activations: Ring,
    pub weights: Ring,
}

impl Rings {
    /// Their barriers have yet to be [set up](Self::init).
    #[inline(always)]
    pub fn new<D: Decoder>(fragments: usize, row_groups: u32) -> Self {
        const RING_BARRIERS: u32 = 2 * MOST_STAGES;
        let barriers = shared_array::<u64, { 2 * RING_BARRIERS as usize }>();
        let x = RingSize::of_activations::<D>(fragments as u32);
        let w = RingSize::of_weights::<D>(fragments as u32, row_groups);
        let activations =
            Ring::new(barriers, dynamic_shared(), x.stages, x.stage_bytes, Release::ByWarp);
        let (barriers, buffers) =
            (barriers.offset(RING_BARRIERS), dynamic_shared().offset(x.bytes()));
        Self {
            activations,
            weights: Ring::new(barriers, buffers, w.stages, w.stage_bytes, Release::ByLane),
        }
    }

    /// Every `warp` calls this, before a barrier. The first two set up a ring each.
    #[inline]
    pub fn init(self, warp: u32, consumer_warps: u32) {
        match warp {
            0 => self.activations.init(consumer_warps),
            1 => self.weights.init(consumer_warps),
            _ => {}
        }
    }

    /// What a consumer does if it has no rows in a work tile of so many `chunks`. The rings still count on it.
    #[inline(always)]
    pub fn pass_on<D: Decoder, const FRAGMENTS: usize>(&mut self, chunks: u32) {
        for chunk in (0..chunks).step_by(stage_chunks::<D>(FRAGMENTS) as usize) {
            if chunk.is_multiple_of(step_size::<D>() / CHUNK) {
                self.weights.wait();
                self.weights.release();
            }
            self.activations.wait();
            self.activations.release();
        }
    }
}

/// A consumer's way through the activations of a work tile. It still holds one stage while it begins on the next.
pub(super) struct TokenStages<'a, D, const FRAGMENTS: usize> {
    ring: &'a mut Ring,
    /// The place of the stage that is held. At first there is none, and it is that of `ring`.
    held: Ring,
    stage: Shared<u8>,
    format: PhantomData<D>,
}

impl<'a, D: Decoder, const FRAGMENTS: usize> TokenStages<'a, D, FRAGMENTS> {
    const CHUNKS: u32 = stage_chunks::<D>(FRAGMENTS);

    pub fn new(ring: &'a mut Ring) -> Self {
        Self { held: *ring, ring, stage: dynamic_shared(), format: PhantomData }
    }

    /// The tokens for `chunk` of the step.
    #[inline(always)]
    pub fn wait(&mut self, chunk: u32) -> SwizzledTile<Operand<D>> {
        if chunk.is_multiple_of(Self::CHUNKS) {
            self.stage = self.ring.wait();
        }
        SwizzledTile::new(
            self.stage.offset(chunk % Self::CHUNKS * chunk_bytes(FRAGMENTS as u32)).cast(),
        )
    }

    /// Once all products before those of `chunk` have ended: hands back any stage that only they needed.
    #[inline(always)]
    pub fn release_the_one_before(&mut self, chunk: u32) {
        if chunk.is_multiple_of(Self::CHUNKS) {
            // For a flag in place of this comparison, the compiler would make a second copy of the mainloop.
            if chunk > 0 || self.held.stage() != self.ring.stage() {
                self.held.release();
            }
            self.held = *self.ring;
            self.ring.skip();
        }
    }

    /// Once all products have ended.
    #[inline(always)]
    pub fn release_the_last(mut self) {
        self.held.release();
    }
}

/// One thread does this.
pub(super) fn produce_weights<D: Decoder>(
    mut ring: Ring,
    w: Weights<D, Tiled>,
    schedule: impl Schedule,
) {
    let step_bytes = group_bytes::<D>(step_size::<D>());
    for work in schedule.work_tiles() {
        let first_group = schedule.weights(work.tile, w).row_group(schedule.first_group(work.tile));
        let groups = groups_inside(&work, w, schedule);
        for step in work.steps {
            let bytes = group_bytes::<D>(step_values::<D>(w.columns, step_size::<D>(), step));
            let (stage, full) = ring.produce(groups * bytes);
            // One thread starts all the copies, so it has no time to work each address out afresh.
            let mut source = first_group.offset(step as usize * step_bytes as usize);
            for group in 0..groups {
                full.copy(stage.offset(group * step_bytes), source.streamed(), bytes);
                source = source.offset(GROUP_ROWS as usize * w.row_bytes as usize);
            }
            // The last loads and stores of the kernels before would queue behind any more than a step.
            grid::wait_for_previous();
        }
    }
}

/// And one this.
pub(super) fn produce_activations<D: Decoder, const FRAGMENTS: usize>(
    mut ring: Ring,
    x: Tokens<D>,
    columns: u32,
    schedule: impl Schedule,
) {
    let (bytes, in_a_stage) = (chunk_bytes(FRAGMENTS as u32), stage_chunks::<D>(FRAGMENTS));
    x.acquire();
    grid::wait_for_previous();
    for work in schedule.work_tiles() {
        let (copy, chunks) =
            (x.copier::<FRAGMENTS, _>(schedule, work.tile), chunks::<D>(&work, columns));
        for first in chunks.clone().step_by(in_a_stage as usize) {
            let count = in_a_stage.min(chunks.end - first);
            let (stage, full) = ring.produce(count * bytes);
            (0..count).for_each(|i| copy(full, stage.offset(i * bytes), first + i));
        }
    }
}

/// The row groups of `work` that lie inside the matrix.
pub(super) fn groups_inside<D: Decoder>(
    work: &WorkTile,
    w: Weights<D, Tiled>,
    schedule: impl Schedule,
) -> u32 {
    schedule.row_groups_of(work.tile).min(w.row_groups() - schedule.first_group(work.tile))
}

/// The chunks of `work`, in rows of `columns`.
pub(super) fn chunks<D: Decoder>(WorkTile { steps, .. }: &WorkTile, columns: u32) -> Range<u32> {
    let in_a_step = step_size::<D>() / CHUNK;
    steps.start * in_a_step..(steps.end * in_a_step).min(columns / CHUNK)
}
