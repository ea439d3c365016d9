//! The [GEMM on `wgmma`](super::gemm) for many tokens and 16-bit weights.
//!
//! There is nothing to decode, but four times as many bytes to move as with 4-bit weights. So the ideas are about those bytes. Two
//! blocks that have the same rows and other tokens are a *cluster*, and each [multicasts](simt::barrier::MBarrier::multicast) half
//! of their weights to both. And no weight passes through a register: tensor cores read them where TMA has put them.
//!
//! They can, because a row group is stored as core matrices, of its upper and its lower eight rows in turn. One `wgmma` takes
//! the upper halves of eight row groups, and a second the lower ones:
//!
//! ```text
//!                 first wgmma   second wgmma
//! row group 0     rows 0..8     rows 8..16     warp 0
//! row group 1     rows 0..8     rows 8..16     warp 0
//!     ...
//! row group 7     rows 0..8     rows 8..16     warp 3
//! ```

use core::array::from_fn;

use compat::{bf16, f16};
use simt::pipeline::{Release, Ring};
use simt::tensor::{AccumulatorTile, SharedOperand, SwizzledTile};
use simt::{cluster, grid, kernel, thread, warp, warpgroup};

use super::rings::{
    PackedOrMapped, ROW_GROUPS, Rings, groups_inside, least_stages, produce_activations, step_size,
};
use crate::formats::fragments::{CHUNK, Decoder, Operand};
use crate::formats::layout::{GROUP_ROWS, Tiled, Weights};
use crate::matmul::epilogue::tile::GemmEpilogue;
use crate::matmul::schedule::Schedule;
use crate::matmul::schedule::stream_k::StreamK;

/// The fragments of tokens in a tile.
pub const FRAGMENTS: usize = 16;
const WARP_GROUPS: u32 = 2;
/// The row groups of a warpgroup. A tile has one or two warpgroups of them.
pub const WARPGROUP_GROUPS: u32 = WARP_GROUPS * warpgroup::SIZE / warp::SIZE;
const CONSUMERS: u32 = ROW_GROUPS / WARP_GROUPS;
/// The threads of a block: the consumers, and a warpgroup that holds the producers.
pub const THREADS: u32 = CONSUMERS * warp::SIZE + warpgroup::SIZE;
/// The warps that take the steps of weights in turn. One alone can't start copies as fast as they are multiplied.
const WEIGHTS_PRODUCERS: u32 = 3;

/// The steps of weights that are fetched into L2 at once, and how far ahead. The ring's few stages don't cover the latency of DRAM.
const PREFETCHED_STEPS: u32 = 4;

const CORE_MATRIX_BYTES: u32 = 128;
/// The bytes of a step of one row group.
const GROUP_BYTES: u32 = GROUP_ROWS * CHUNK * size_of::<f16>() as u32;

/// Launch the blocks that `schedule` was made for, alone or in clusters of two along y. It may overlap the kernel before.
#[kernel(tier = Sm90a, max_threads = THREADS, T in [f16, bf16])]
pub fn gemm_wgmma_float<T: Decoder>(
    x: PackedOrMapped<Operand<T>>,
    w: Weights<T, Tiled>,
    y: GemmEpilogue,
    schedule: StreamK,
) {
    const {
        assert!(step_size::<T>() == CHUNK, "both rings must go round in step");
        assert!(
            least_stages::<T>(FRAGMENTS) >= WEIGHTS_PRODUCERS,
            "a producer must not get a lap ahead of another"
        );
    }
    grid::allow_next();
    let (schedule, warp) = (schedule.of_cohort(thread::block_idx_y()), warp::broadcast_warp_id());
    let mut rings = Rings::new::<T>(FRAGMENTS, schedule.row_groups, Release::ByWarp);
    rings.weights = rings.weights.shared_by(cluster::size());
    if warp == 0 {
        rings.init(schedule.row_groups / WARP_GROUPS);
    }
    cluster::sync();

    if let Some(producer) = warp.checked_sub(CONSUMERS) {
        warpgroup::release_registers::<40>();
        if warp::lane_id() == 0 && producer < WEIGHTS_PRODUCERS {
            produce_weights(rings.weights, w, schedule, producer);
        } else if warp::lane_id() == 0 {
            produce_activations::<T, FRAGMENTS, _>(
                rings.activations,
                x.packed,
                Some(x.map),
                w.columns,
                schedule,
            );
        }
    } else if warp * WARP_GROUPS < schedule.row_groups {
        warpgroup::claim_registers::<232>();
        grid::wait_for_previous();
        consume_tiles(rings, w, y, schedule, warp * WARP_GROUPS);
    }
    cluster::sync();
}

/// For the `producer` with this number, which takes its turn with the others.
fn produce_weights<T: Decoder>(
    mut ring: Ring,
    w: Weights<T, Tiled>,
    schedule: StreamK,
    producer: u32,
) {
    let mut turns_to_go = producer;
    for work in schedule.work_tiles() {
        let first_group = w.row_group(schedule.first_group(work.tile));
        let inside = groups_inside(&work, w, schedule);
        let groups = inside.next_multiple_of(WARPGROUP_GROUPS);
        // Past the last row group any will do, since its results are dropped.
        let source = |group: u32, step: u32| {
            let rows_before = (group.min(inside - 1) * GROUP_ROWS) as usize;
            first_group
                .offset(rows_before * w.row_bytes as usize + step as usize * GROUP_BYTES as usize)
        };
        for step in work.steps.clone() {
            if turns_to_go > 0 {
                turns_to_go -= 1;
                ring.skip();
                continue;
            }
            turns_to_go = WEIGHTS_PRODUCERS - 1;
            // ANCHOR: multicast
            let (stage, full) = ring.produce(groups * GROUP_BYTES);
            let mut group = cluster::rank();
            while group < groups {
                full.multicast(stage.offset(group * GROUP_BYTES), source(group, step), GROUP_BYTES);
                group += cluster::size();
            }
            // ANCHOR_END: multicast
            // The last loads and stores of the kernels before would queue behind any more.
            grid::wait_for_previous();
            let later = step + PREFETCHED_STEPS;
            if step.is_multiple_of(PREFETCHED_STEPS) && later < work.steps.end {
                let bytes = PREFETCHED_STEPS.min(work.steps.end - later) * GROUP_BYTES;
                let mut group = cluster::rank();
                while group < inside {
                    source(group, later).prefetch_bytes(bytes);
                    group += cluster::size();
                }
            }
        }
    }
}

/// For the warp whose two row groups of each tile start at `group`.
#[inline(always)]
fn consume_tiles<T: Decoder>(
    mut rings: Rings,
    w: Weights<T, Tiled>,
    y: GemmEpilogue,
    schedule: StreamK,
    group: u32,
) {
    let first_of_warpgroup = group / WARPGROUP_GROUPS * WARPGROUP_GROUPS;
    for work in schedule.work_tiles() {
        if first_of_warpgroup >= groups_inside(&work, w, schedule) {
            rings.pass_on::<T>(work.steps.len() as u32);
            continue;
        }
        let [upper, lower] = &consume::<T>(&mut rings, first_of_warpgroup, work.steps.len() as u32);
        for own in 0..WARP_GROUPS as usize {
            // Each product's upper half is of the warp's first row group, and its lower half of the second.
            let fragment = |f: usize| {
                [upper[f][2 * own], upper[f][2 * own + 1], lower[f][2 * own], lower[f][2 * own + 1]]
            };
            y.of_warp(schedule, work.tile, group + own as u32).store_work_tile(&AccumulatorTile::<
                FRAGMENTS,
            >::new(
                from_fn(fragment),
            ));
        }
    }
}

/// The mainloop of a warpgroup, which keeps one step in flight while it starts the next.
#[inline(always)]
fn consume<T: Decoder>(
    rings: &mut Rings,
    first_group: u32,
    steps: u32,
) -> [AccumulatorTile<FRAGMENTS>; 2] {
    let (mut ahead, mut sums) = (*rings, from_fn(|_| AccumulatorTile::default()));
    let mut release = || {
        rings.weights.release();
        rings.activations.release();
    };
    for step in 0..steps {
        let weights = ahead.weights.wait().offset(first_group * GROUP_BYTES);
        let tokens = SwizzledTile::<Operand<T>>::new(ahead.activations.wait().cast());
        for half in 0..2 {
            let start = weights.offset(half as u32 * CORE_MATRIX_BYTES).cast();
            let rows = SharedOperand::of_core_matrices(start, 2 * CORE_MATRIX_BYTES, GROUP_BYTES);
            warpgroup::issue_from_shared(rows, tokens, &mut sums[half]);
        }
        ahead.weights.skip();
        ahead.activations.skip();
        warpgroup::wait::<2>(&mut ());
        if step > 0 {
            release();
        }
    }
    warpgroup::wait::<0>(&mut sums);
    release();
    sums
}
