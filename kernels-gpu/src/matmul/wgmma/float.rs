//! The [GEMM on `wgmma`](super::gemm) for many tokens and 16-bit weights.
//!
//! There is nothing to decode, but four times as many bytes to move as with 4-bit weights. So the ideas are about those bytes. Two
//! blocks that have the same rows and other tokens are a *cluster*, and each [multicasts](simt::barrier::MBarrier::multicast) half
//! of their weights to both. And no weight passes through a register: they are [stored](crate::formats::layout) as core matrices,
//! which tensor cores read where TMA has put them.

use compat::{bf16, f16};
use simt::pipeline::{Release, Ring};
use simt::tensor::{AccumulatorTile, SharedOperand, SwizzledTile};
use simt::{cluster, dynamic_shared, grid, kernel, shared_array, thread, warp, warpgroup};

use super::gemm::{THREADS, WARPGROUP_GROUPS};
use super::rings::{MOST_STAGES, ROW_GROUPS, RingSize, groups_inside};
use super::tokens::{PackedOrMapped, Tokens};
use crate::formats::fragments::{CHUNK, Decoder, Operand, group_bytes};
use crate::formats::layout::{CORE_ROWS, FLOAT_FIELD, GROUP_ROWS, Tiled, Weights};
use crate::matmul::epilogue::tile::GemmEpilogue;
use crate::matmul::prologue::packed::chunk_bytes;
use crate::matmul::schedule::Schedule;
use crate::matmul::schedule::stream_k::StreamK;

/// The fragments of tokens in a tile.
pub const FRAGMENTS: usize = 16;
/// The warps that take the steps in turn. One alone can't start copies as fast as they are multiplied.
const PRODUCERS: u32 = warpgroup::SIZE / warp::SIZE;
/// A step is one chunk, and its stage starts with the tokens.
const TOKEN_BYTES: u32 = chunk_bytes(FRAGMENTS as u32);
/// Each row group follows, with this many bytes.
const GROUP_BYTES: u32 = group_bytes::<f16>(CHUNK);

const fn stage_bytes(row_groups: u32) -> u32 {
    TOKEN_BYTES + row_groups * GROUP_BYTES
}

const fn ring_size(row_groups: u32) -> RingSize {
    RingSize::filling_the_rest(0, stage_bytes(row_groups))
}

/// The dynamic shared memory of a block, for tiles of these `row_groups`.
pub const fn shared_bytes(row_groups: u32) -> u32 {
    ring_size(row_groups).bytes()
}

/// Launch the blocks that `schedule` was made for, alone or in clusters of two along y. It may overlap the kernel before.
#[kernel(tier = Sm90a, max_threads = THREADS, T in [f16, bf16])]
pub fn gemm_wgmma_float<T: Decoder>(
    x: PackedOrMapped<Operand<T>>,
    w: Weights<T, Tiled>,
    y: GemmEpilogue,
    schedule: StreamK,
) {
    const {
        assert!(
            ring_size(ROW_GROUPS).stages >= PRODUCERS,
            "a producer must not get a lap ahead of another"
        )
    };
    grid::allow_next();
    let (schedule, warp) = (schedule.of_cohort(thread::block_idx_y()), warp::broadcast_warp_id());
    let (barriers, groups) =
        (shared_array::<u64, { 2 * MOST_STAGES as usize }>(), schedule.row_groups);
    let RingSize { stages, stage_bytes } = ring_size(groups);
    let mut ring = Ring::new(barriers, dynamic_shared(), stages, stage_bytes, Release::ByWarp)
        .shared_by(cluster::size());
    if warp == 0 {
        ring.init(groups);
    }
    cluster::sync();

    if let Some(producer) = warp.checked_sub(ROW_GROUPS) {
        warpgroup::release_registers::<64>();
        if warp::elect() {
            // A step waits for its last copy, so the loop that starts them has no time to choose.
            match cluster::size() {
                1 => produce::<T, false>(ring, Tokens::new(x), w, schedule, producer),
                _ => produce::<T, true>(ring, Tokens::new(x), w, schedule, producer),
            }
        }
    } else if warp < groups {
        warpgroup::claim_registers::<104>();
        grid::wait_for_previous();
        let first_of_warpgroup = warp / WARPGROUP_GROUPS * WARPGROUP_GROUPS;
        for work in schedule.work_tiles() {
            if first_of_warpgroup < groups_inside(&work, w, schedule) {
                let sums = consume::<T>(&mut ring, first_of_warpgroup, work.steps.len() as u32);
                y.of_warp(schedule, work.tile, warp).store_work_tile(&sums);
            } else {
                // It has no rows here, but the ring still counts on it.
                for _ in work.steps {
                    ring.wait();
                    ring.release();
                }
            }
        }
    }
    cluster::sync();
}

/// For the `producer` with this number, which takes its turn with the others.
#[inline(always)]
fn produce<T: Decoder, const HAS_A_NEIGHBOUR: bool>(
    mut ring: Ring,
    x: Tokens<T>,
    w: Weights<T, Tiled>,
    schedule: StreamK,
    producer: u32,
) {
    x.acquire();
    let to_the_next_own = (cluster::size() * GROUP_ROWS) as usize * w.row_bytes as usize;
    let mut turns_to_go = producer;
    for work in schedule.work_tiles() {
        let copy_tokens = x.copier::<FRAGMENTS, _>(schedule, work.tile);
        let first_own = w.row_group(schedule.first_group(work.tile) + cluster::rank());
        let inside = groups_inside(&work, w, schedule);
        let groups = inside.next_multiple_of(WARPGROUP_GROUPS);
        for step in work.steps {
            if turns_to_go > 0 {
                turns_to_go -= 1;
                ring.skip();
                continue;
            }
            turns_to_go = PRODUCERS - 1;
            // ANCHOR: multicast
            let (stage, full) = ring.produce(stage_bytes(groups));
            let mut source = first_own.offset(step as usize * GROUP_BYTES as usize);
            let mut group = cluster::rank();
            while group < groups {
                let destination = stage.offset(TOKEN_BYTES + group * GROUP_BYTES);
                if HAS_A_NEIGHBOUR {
                    full.multicast(destination, source.streamed(), GROUP_BYTES);
                } else {
                    full.copy(destination, source.streamed(), GROUP_BYTES);
                }
                group += cluster::size();
                // Past the last row group any will do, since its results are dropped.
                if group < inside {
                    source = source.offset(to_the_next_own);
                }
            }
            grid::wait_for_previous();
            copy_tokens(full, stage, step);
            // ANCHOR_END: multicast
        }
    }
}

/// The mainloop of the warpgroup whose rows start at `first_group`. It keeps one step in flight while it starts the next.
#[inline(always)]
fn consume<T: Decoder>(
    ring: &mut Ring,
    first_group: u32,
    steps: u32,
) -> AccumulatorTile<FRAGMENTS> {
    let (mut ahead, mut sums) = (*ring, AccumulatorTile::default());
    for step in 0..steps {
        let stage = ahead.wait();
        let weights = stage.offset(TOKEN_BYTES + first_group * GROUP_BYTES).cast();
        let rows =
            SharedOperand::of_core_matrices(weights, CORE_ROWS * FLOAT_FIELD, GROUP_BYTES / 2);
        warpgroup::issue_from_shared(
            rows,
            SwizzledTile::<Operand<T>>::new(stage.cast()),
            &mut sums,
        );
        ahead.skip();
        warpgroup::wait::<1>(&mut ());
        if step > 0 {
            ring.release();
        }
    }
    warpgroup::wait::<0>(&mut sums);
    ring.release();
    sums
}
