//! The two rings of shared memory that feed a GEMM on `wgmma`, and what their producers have in common.
//!
//! With a ring of its own, the weights' producer needn't wait for the previous kernel: the first step is
//! there by the time that the activations exist.

use core::ops::Range;

use simt::pipeline::{Release, Ring};
use simt::tensor::SwizzledTile;
use simt::{Parameter, TensorMap, Tier, dynamic_shared, grid, shared_array};

use crate::formats::SUPER_BLOCK;
use crate::formats::fragments::{CHUNK, Decoder, Operand, group_bytes};
use crate::formats::layout::{Tiled, Weights};
use crate::matmul::prologue::packed::{Packed, chunk_bytes};
use crate::matmul::schedule::{Schedule, WorkTile};

/// The most row groups in a tile.
pub const ROW_GROUPS: u32 = 16;
const MOST_STAGES: u32 = 8;

/// The values along K in a step. Each costs the producer a copy for each row group, so they are long if they can be.
pub const fn step_size<D: Decoder>() -> u32 {
    /// With any more, only two stages of the largest tile would fit beside the activations.
    const MOST_GROUP_BYTES: u32 = 3 << 10;
    if group_bytes::<D>(SUPER_BLOCK) <= MOST_GROUP_BYTES { SUPER_BLOCK } else { D::STEP }
}

/// The shared memory of a ring.
#[derive(Clone, Copy)]
struct RingSize {
    stages: u32,
    stage_bytes: u32,
}

impl RingSize {
    const fn of_activations(fragments: u32) -> Self {
        let stages = if fragments <= 8 { MOST_STAGES } else { 5 };
        Self { stages, stage_bytes: chunk_bytes(fragments) }
    }

    /// The weights get all the memory that is left, so a tile of fewer row groups has more stages.
    const fn of_weights<D: Decoder>(fragments: u32, row_groups: u32) -> Self {
        const FOR_BARRIERS: u32 = 1024;
        let taken = FOR_BARRIERS + Self::of_activations(fragments).bytes();
        let stage_bytes = row_groups * group_bytes::<D>(step_size::<D>());
        let that_fit = (Tier::Sm90a.max_shared_bytes() - taken) / stage_bytes;
        Self { stages: if that_fit < MOST_STAGES { that_fit } else { MOST_STAGES }, stage_bytes }
    }

    const fn bytes(self) -> u32 {
        self.stages * self.stage_bytes
    }
}

/// The dynamic shared memory of both rings, for tiles of these `fragments` and `row_groups`.
pub const fn shared_bytes<D: Decoder>(fragments: u32, row_groups: u32) -> u32 {
    RingSize::of_activations(fragments).bytes()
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
    /// Their barriers have yet to be [set up](Self::init). The weights' stages are handed back as `release` says.
    #[inline(always)]
    pub fn new<D: Decoder>(fragments: usize, row_groups: u32, release: Release) -> Self {
        const RING_BARRIERS: u32 = 2 * MOST_STAGES;
        let barriers = shared_array::<u64, { 2 * RING_BARRIERS as usize }>();
        let x = RingSize::of_activations(fragments as u32);
        let w = RingSize::of_weights::<D>(fragments as u32, row_groups);
        let activations =
            Ring::new(barriers, dynamic_shared(), x.stages, x.stage_bytes, Release::ByWarp);
        let (barriers, buffers) =
            (barriers.offset(RING_BARRIERS), dynamic_shared().offset(x.bytes()));
        Self {
            activations,
            weights: Ring::new(barriers, buffers, w.stages, w.stage_bytes, release),
        }
    }

    /// One warp calls this, before a barrier.
    #[inline]
    pub fn init(self, consumer_warps: u32) {
        self.activations.init(consumer_warps);
        self.weights.init(consumer_warps);
    }

    /// What a consumer does if it has no rows in a work tile of so many `chunks`. The rings still count on it.
    #[inline(always)]
    pub fn pass_on<D: Decoder>(&mut self, chunks: u32) {
        for chunk in 0..chunks {
            if chunk.is_multiple_of(step_size::<D>() / CHUNK) {
                self.weights.wait();
                self.weights.release();
            }
            self.activations.wait();
            self.activations.release();
        }
    }
}

/// Where the activations come from: one of these is absent.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct PackedOrMapped<T> {
    /// What [`pack`](crate::matmul::prologue::pack) made of them.
    pub packed: Packed<T>,
    /// The caller's own matrix. If it has the operands' type, and the decoder keeps its values in order,
    /// TMA can cut and swizzle the tiles by itself.
    pub map: TensorMap,
}

/// One thread does this.
pub(super) fn produce_activations<D: Decoder, const FRAGMENTS: usize, S: Schedule>(
    mut ring: Ring,
    x: Packed<Operand<D>>,
    map: Option<TensorMap>,
    columns: u32,
    schedule: S,
) {
    let bytes = chunk_bytes(FRAGMENTS as u32);
    let map = map.filter(|map| !D::EVENS_FIRST && map.exists());
    if let Some(map) = map {
        map.acquire();
    }
    grid::wait_for_previous();
    for work in schedule.work_tiles() {
        let mapped = map.zip(schedule.first_token(work.tile));
        let packed = schedule.activations(work.tile, x);
        let stride = if S::HAS_PACKED_TILES { bytes } else { packed.chunk_stride };
        for chunk in chunks::<D>(&work, columns) {
            let (stage, full) = ring.produce(bytes);
            if let Some((map, first_token)) = mapped {
                let tile = SwizzledTile::<D::Operand>::new(stage.cast());
                full.copy_tile(tile, map, first_token, chunk * CHUNK);
            } else {
                full.copy(stage, packed.start.offset(chunk as usize * stride as usize), bytes);
            }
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
