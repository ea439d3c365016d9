//! Tensor cores on Hopper: `wgmma`, fed by TMA.
//!
//! The idea is *warp specialization*. A thread block owns a tile of up to 256 rows by 128 tokens. Two threads
//! do nothing but keep two rings of shared memory full, and up to sixteen warps do nothing but decode and
//! multiply. Each decodes half a chunk while the tensor cores multiply the half before.
//!
//! ```text
//! warp 16 ── TMA ──> ring of weights, a step each ───> warps 0..16, a row group each: decode ─ A ─┐
//! warp 17 ── TMA ──> ring of activations, a chunk or two each ──────────────────────────────── B ─┴─ wgmma
//! ```

use simt::tensor::{AccumulatorTile, Fragment, OperandTile};
use simt::{grid, kernel, thread, warp, warpgroup};

use super::rings::{
    NARROW, ROW_GROUPS, Rings, TokenStages, chunks, groups_inside, least_stages,
    produce_activations, produce_weights, step_size,
};
use super::tokens::{PackedOrMapped, Tokens};
use crate::formats::fragments::{CHUNK, Decoder, Operand, Step, group_bytes, has_whole_steps};
use crate::formats::layout::{Tiled, Weights};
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
    mainloop::<D, FRAGMENTS>(
        Tokens::new(x),
        w,
        schedule,
        FRAGMENTS <= NARROW,
        |tile, group, sums| y.of_warp(schedule, tile, group).store_work_tile(sums),
    );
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
    mainloop::<D, EXPERT_FRAGMENTS>(
        Tokens { packed: x, map: None },
        w,
        schedule,
        false,
        |tile, group, sums| y.store(schedule, tile, group, sums),
    );
}

// ANCHOR: kernel
/// A block that `is_capped` was launched with 80 registers for each thread, and any other with 96. Each consumer warp hands its
/// sums to `store`, with their tile and its row group in that.
#[inline(always)]
fn mainloop<D: Decoder, const FRAGMENTS: usize>(
    x: Tokens<D>,
    w: Weights<D, Tiled>,
    schedule: impl Schedule,
    is_capped: bool,
    store: impl Fn(u32, u32, &AccumulatorTile<FRAGMENTS>),
) {
    const {
        let stages = least_stages::<D>(FRAGMENTS);
        assert!(stages >= 2, "one step of weights must be on its way while another is multiplied");
    }
    let warp = warp::broadcast_warp_id();
    let mut rings = Rings::new::<D>(FRAGMENTS, schedule.row_groups());
    rings.init(warp, schedule.row_groups());
    thread::sync_threads();

    if warp >= ROW_GROUPS {
        if is_capped {
            warpgroup::release_registers::<48>();
        } else {
            warpgroup::release_registers::<32>();
        }
        if !warp::elect() {
            return;
        }
        if warp == WEIGHTS_PRODUCER {
            produce_weights(rings.weights, w, schedule);
        } else if warp == ACTIVATIONS_PRODUCER {
            produce_activations::<D, FRAGMENTS>(rings.activations, x, w.columns, schedule);
        }
    } else if warp < schedule.row_groups() {
        if is_capped {
            warpgroup::claim_registers::<88>();
        } else {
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
                rings.pass_on::<D, FRAGMENTS>(chunks);
            }
        }
    }
}
// ANCHOR_END: kernel

// ANCHOR: consume
/// The mainloop of a warp that has row group `group` of a work tile.
#[inline(always)]
fn consume<D: Decoder, const FRAGMENTS: usize>(
    Rings { activations, weights }: &mut Rings,
    group: u32,
    chunks: u32,
) -> AccumulatorTile<FRAGMENTS> {
    let (step, mut sums) = (step_size::<D>(), AccumulatorTile::default());
    let mut stages = TokenStages::<D, FRAGMENTS>::new(activations);
    let mut halves = [0, 1].map(|_| OperandTile::new([Fragment::new([0; 4]); 2]));
    for first in (0..chunks).step_by((step / CHUNK) as usize) {
        let own_weights = Step::<D>::new(weights.wait().offset(group * group_bytes::<D>(step)));
        for chunk in 0..step / CHUNK {
            if !has_whole_steps::<D>(step) && chunk > 0 && first + chunk >= chunks {
                break;
            }
            let decode = own_weights.decode_halves(chunk);
            halves[0] = decode(0);
            let tokens = stages.wait(chunk);
            warpgroup::issue_half(&halves[0], tokens, 0, &mut sums);
            warpgroup::wait::<1>(&mut ());
            stages.release_the_one_before(chunk);

            halves[1] = decode(1);
            warpgroup::issue_half(&halves[1], tokens, 1, &mut sums);
            warpgroup::wait::<1>(&mut ());
        }
        weights.release();
    }
    warpgroup::wait::<0>(&mut sums);
    stages.release_the_last();
    sums
}
// ANCHOR_END: consume
