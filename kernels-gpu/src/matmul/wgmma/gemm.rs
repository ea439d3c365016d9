//! Tensor cores on Hopper: `wgmma`, fed by TMA.
//!
//! The idea is *warp specialization*. A thread block owns a tile of up to 256 rows by 128 tokens. Two threads
//! do nothing but keep two rings of shared memory full, and up to sixteen warps do nothing but decode and
//! multiply. While one warpgroup decodes, the others keep the tensor cores busy.
//!
//! ```text
//! warp 16 ── TMA ──> ring of weights, a step each ───> warps 0..16, a row group each: decode ─ A ─┐
//! warp 17 ── TMA ──> ring of activations, a chunk each ─────────────────────────────────────── B ─┴─ wgmma
//! ```
//!
//! With a ring of its own, the weights' producer needn't wait for the previous kernel: the first step is
//! there by the time that the activations exist.

use core::ops::Range;

use simt::pipeline::{Release, Ring};
use simt::tensor::{AccumulatorTile, SwizzledTile};
use simt::{
    Parameter, TensorMap, Tier, dynamic_shared, grid, kernel, shared_array, thread, warp, warpgroup,
};

use crate::formats::SUPER_BLOCK;
use crate::formats::fragments::{
    CHUNK, Decoder, Operand, Step, group_bytes, has_whole_steps, step_values,
};
use crate::formats::layout::{GROUP_ROWS, Tiled, Weights};
use crate::matmul::epilogue::grouped::GroupedEpilogue;
use crate::matmul::epilogue::tile::GemmEpilogue;
use crate::matmul::prologue::packed::{Packed, chunk_bytes};
use crate::matmul::schedule::grouped::Grouped;
use crate::matmul::schedule::stream_k::StreamK;
use crate::matmul::schedule::{Schedule, WorkTile};

/// The most row groups in a tile, each with a consumer warp. A tile has whole warpgroups of them.
pub const ROW_GROUPS: u32 = 16;
/// The threads of a block: the consumers, and a warpgroup that holds the two producers.
pub const THREADS: u32 = ROW_GROUPS * warp::SIZE + warpgroup::SIZE;
const WEIGHTS_PRODUCER: u32 = ROW_GROUPS;
const ACTIVATIONS_PRODUCER: u32 = ROW_GROUPS + 1;
const MOST_STAGES: u32 = 8;
/// With up to this many fragments, a consumer needs no more registers than a producer is given.
const NARROW: usize = 8;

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
        let stages = if fragments <= NARROW as u32 { MOST_STAGES } else { 5 };
        Self { stages, stage_bytes: chunk_bytes(fragments) }
    }

    /// The weights get all the memory that is left.
    const fn of_weights<D: Decoder>(fragments: u32) -> Self {
        const FOR_BARRIERS: u32 = 1024;
        let taken = FOR_BARRIERS + Self::of_activations(fragments).bytes();
        let stage_bytes = ROW_GROUPS * group_bytes::<D>(step_size::<D>());
        let that_fit = (Tier::Sm90a.max_shared_bytes() - taken) / stage_bytes;
        Self { stages: if that_fit < MOST_STAGES { that_fit } else { MOST_STAGES }, stage_bytes }
    }

    const fn bytes(self) -> u32 {
        self.stages * self.stage_bytes
    }
}

/// The dynamic shared memory that it needs.
pub const fn shared_bytes<D: Decoder>(fragments: u32) -> u32 {
    RingSize::of_activations(fragments).bytes() + RingSize::of_weights::<D>(fragments).bytes()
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

/// Launch the blocks that `schedule` was made for. It may overlap the kernel before.
#[kernel(
    tier = Sm90a,
    // A bound past the block's size caps the registers, which leaves room for the next kernels to start.
    max_threads = if FRAGMENTS <= NARROW { 768 } else { THREADS },
    D in crate::tensor_formats!,
    FRAGMENTS in [4, 8, 12, 16],
)]
pub fn gemm_wgmma<D: Decoder, const FRAGMENTS: usize>(
    x: PackedOrMapped<Operand<D>>,
    w: Weights<D, Tiled>,
    y: GemmEpilogue,
    schedule: StreamK,
) {
    grid::allow_next();
    let schedule = schedule.of_cohort(thread::block_idx_y());
    mainloop::<D, FRAGMENTS, _>(x.packed, Some(x.map), w, schedule, |tile, group, sums| {
        y.of_warp(schedule, tile, group).store_work_tile(sums)
    });
}

/// The fragments of a tile of slots. An expert seldom has more in a batch, and decoding its weights takes longer than this many.
pub const EXPERT_FRAGMENTS: usize = NARROW;

/// The same for experts, of which `w` is the first. Launch a block for each multiprocessor.
#[kernel(tier = Sm90a, max_threads = THREADS, D in crate::expert_formats!)]
pub fn gemm_wgmma_experts<D: Decoder>(
    x: Packed<Operand<D>>,
    w: Weights<D, Tiled>,
    y: GroupedEpilogue,
    schedule: Grouped,
) {
    grid::allow_next();
    grid::wait_for_previous();
    mainloop::<D, EXPERT_FRAGMENTS, _>(x, None, w, schedule, |tile, group, sums| {
        y.store(schedule, tile, group, sums)
    });
}

// ANCHOR: kernel
/// Each consumer warp hands its sums to `store`, with their tile and its row group in that.
#[inline(always)]
fn mainloop<D: Decoder, const FRAGMENTS: usize, S: Schedule>(
    x: Packed<Operand<D>>,
    map: Option<TensorMap>,
    w: Weights<D, Tiled>,
    schedule: S,
    store: impl Fn(u32, u32, &AccumulatorTile<FRAGMENTS>),
) {
    const {
        let stages = RingSize::of_weights::<D>(FRAGMENTS as u32).stages;
        assert!(stages >= 2, "one step of weights must be on its way while another is multiplied");
    }
    let warp = warp::broadcast_warp_id();
    let (mut activations, mut weights) = rings::<D, FRAGMENTS>(warp, schedule.row_groups());

    if warp >= ROW_GROUPS {
        if FRAGMENTS > NARROW {
            warpgroup::release_registers::<32>();
        }
        if warp::lane_id() == 0 && warp == WEIGHTS_PRODUCER {
            produce_weights(weights, w, schedule);
        } else if warp::lane_id() == 0 && warp == ACTIVATIONS_PRODUCER {
            produce_activations::<D, FRAGMENTS, S>(activations, x, map, w.columns, schedule);
        }
    } else if warp < schedule.row_groups() {
        if FRAGMENTS > NARROW {
            warpgroup::claim_registers::<112>();
        }
        grid::wait_for_previous();
        for work in schedule.work_tiles() {
            // Past the last row group any will do, since its results are dropped.
            let group = warp.min(groups_inside(&work, w, schedule) - 1);
            let chunks = chunks::<D>(&work, w.columns).len() as u32;
            let sums = consume::<D, FRAGMENTS>(&mut activations, &mut weights, group, chunks);
            store(work.tile, warp, &sums);
        }
    }
}
// ANCHOR_END: kernel

/// Sets up the ring of activations and the ring of weights.
fn rings<D: Decoder, const FRAGMENTS: usize>(warp: u32, consumers: u32) -> (Ring, Ring) {
    const RING_BARRIERS: u32 = 2 * MOST_STAGES;
    let barriers = shared_array::<u64, { 2 * RING_BARRIERS as usize }>();
    let x = RingSize::of_activations(FRAGMENTS as u32);
    let w = RingSize::of_weights::<D>(FRAGMENTS as u32);
    let activations =
        Ring::new(barriers, dynamic_shared(), x.stages, x.stage_bytes, Release::ByWarp);
    let (barriers, buffers) = (barriers.offset(RING_BARRIERS), dynamic_shared().offset(x.bytes()));
    let weights = Ring::new(barriers, buffers, w.stages, w.stage_bytes, Release::ByLane);
    if warp == 0 {
        activations.init(consumers);
        weights.init(consumers);
    }
    thread::sync_threads();
    (activations, weights)
}

fn produce_weights<D: Decoder>(mut ring: Ring, w: Weights<D, Tiled>, schedule: impl Schedule) {
    let step_bytes = group_bytes::<D>(step_size::<D>());
    for work in schedule.work_tiles() {
        let first_group = schedule.weights(work.tile, w).row_group(schedule.first_group(work.tile));
        let groups = groups_inside(&work, w, schedule);
        for step in work.steps {
            let bytes = group_bytes::<D>(step_values::<D>(w.columns, step_size::<D>(), step));
            let (stage, full) = ring.produce(groups * bytes);
            // One thread starts all the copies, so it has no time to work each address out afresh.
            let mut source = first_group.offset(step as usize * step_bytes as usize);
            for group in 0..ROW_GROUPS {
                if group < groups {
                    full.copy(stage.offset(group * step_bytes), source, bytes);
                }
                source = source.offset(GROUP_ROWS as usize * w.row_bytes as usize);
            }
            // The last loads and stores of the kernels before would queue behind any more than a step.
            grid::wait_for_previous();
        }
    }
}

fn produce_activations<D: Decoder, const FRAGMENTS: usize, S: Schedule>(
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

// ANCHOR: consume
/// The mainloop of a warp that has row group `group` of a work tile.
fn consume<D: Decoder, const FRAGMENTS: usize>(
    activations: &mut Ring,
    weights: &mut Ring,
    group: u32,
    mut chunks_left: u32,
) -> AccumulatorTile<FRAGMENTS> {
    let (step, mut sums) = (step_size::<D>(), AccumulatorTile::ZERO);
    while chunks_left > 0 {
        let own_weights = Step::<D>::new(weights.wait().offset(group * group_bytes::<D>(step)));
        for chunk in 0..step / CHUNK {
            if has_whole_steps::<D>(step) || chunk < chunks_left {
                let decoded = own_weights.decode(chunk);
                warpgroup::issue(&decoded, SwizzledTile::new(activations.wait().cast()), &mut sums);
                warpgroup::wait::<0>(&mut sums);
                activations.release();
            }
        }
        weights.release();
        chunks_left = chunks_left.saturating_sub(step / CHUNK);
    }
    sums
}
// ANCHOR_END: consume

/// The row groups of `work` that lie inside the matrix.
fn groups_inside<D: Decoder>(
    work: &WorkTile,
    w: Weights<D, Tiled>,
    schedule: impl Schedule,
) -> u32 {
    schedule.row_groups().min(w.row_groups() - schedule.first_group(work.tile))
}

/// The chunks of `work`, in rows of `columns`.
fn chunks<D: Decoder>(WorkTile { steps, .. }: &WorkTile, columns: u32) -> Range<u32> {
    let in_a_step = step_size::<D>() / CHUNK;
    steps.start * in_a_step..(steps.end * in_a_step).min(columns / CHUNK)
}
