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

use simt::pipeline::{Release, Ring};
use simt::tensor::{AccumulatorTile, SwizzledTile};
use simt::{TensorMap, grid, kernel, thread, warp, warpgroup};

use super::rings::{
    PackedOrMapped, ROW_GROUPS, Rings, chunks, groups_inside, least_stages, produce_activations,
    step_size,
};
use crate::formats::fragments::{
    CHUNK, Decoder, Operand, Step, group_bytes, has_whole_steps, step_values,
};
use crate::formats::layout::{GROUP_ROWS, Tiled, Weights};
use crate::matmul::epilogue::grouped::GroupedEpilogue;
use crate::matmul::epilogue::tile::GemmEpilogue;
use crate::matmul::prologue::packed::Packed;
use crate::matmul::schedule::Schedule;
use crate::matmul::schedule::grouped::Grouped;
use crate::matmul::schedule::stream_k::StreamK;

/// The row groups of a warpgroup. A tile has whole warpgroups of them.
pub const WARPGROUP_GROUPS: u32 = warpgroup::SIZE / warp::SIZE;
/// The threads of a block: a consumer warp for each row group, and a warpgroup that holds the two producers.
pub const THREADS: u32 = ROW_GROUPS * warp::SIZE + warpgroup::SIZE;
const WEIGHTS_PRODUCER: u32 = ROW_GROUPS;
const ACTIVATIONS_PRODUCER: u32 = ROW_GROUPS + 1;
/// With up to this many fragments, a consumer needs no more registers than a producer is given.
const NARROW: usize = 8;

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
        let stages = least_stages::<D>(FRAGMENTS);
        assert!(stages >= 2, "one step of weights must be on its way while another is multiplied");
    }
    let warp = warp::broadcast_warp_id();
    let mut rings = Rings::new::<D>(FRAGMENTS, schedule.row_groups(), Release::ByLane);
    if warp == 0 {
        rings.init(schedule.row_groups());
    }
    thread::sync_threads();

    if warp >= ROW_GROUPS {
        if FRAGMENTS > NARROW {
            warpgroup::release_registers::<32>();
        }
        if warp::lane_id() == 0 && warp == WEIGHTS_PRODUCER {
            produce_weights(rings.weights, w, schedule);
        } else if warp::lane_id() == 0 && warp == ACTIVATIONS_PRODUCER {
            produce_activations::<D, FRAGMENTS, S>(rings.activations, x, map, w.columns, schedule);
        }
    } else if warp < schedule.row_groups() {
        if FRAGMENTS > NARROW {
            warpgroup::claim_registers::<112>();
        }
        grid::wait_for_previous();
        for work in schedule.work_tiles() {
            let groups = groups_inside(&work, w, schedule);
            let chunks = chunks::<D>(&work, w.columns).len() as u32;
            if warp < groups.next_multiple_of(WARPGROUP_GROUPS) {
                // Past the last row group any will do, since its results are dropped.
                let sums = consume::<D, FRAGMENTS>(&mut rings, warp.min(groups - 1), chunks);
                store(work.tile, warp, &sums);
            } else {
                rings.pass_on::<D>(chunks);
            }
        }
    }
}
// ANCHOR_END: kernel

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
            for group in 0..groups {
                full.copy(stage.offset(group * step_bytes), source, bytes);
                source = source.offset(GROUP_ROWS as usize * w.row_bytes as usize);
            }
            // The last loads and stores of the kernels before would queue behind any more than a step.
            grid::wait_for_previous();
        }
    }
}

// ANCHOR: consume
/// The mainloop of a warp that has row group `group` of a work tile.
fn consume<D: Decoder, const FRAGMENTS: usize>(
    Rings { activations, weights }: &mut Rings,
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
