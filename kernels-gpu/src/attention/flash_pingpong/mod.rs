//! [Flash attention](super::flash) in the manner of FlashAttention-3, for a cache of f16s on Hopper.
//!
//! A tile's exponentials take half as long as its two products, but on other units. The idea is to *overlap*
//! them, twice over. A warpgroup starts the scores of tile `j` together with the outputs of tile `j − 1`, so it
//! has its softmax to do while that second product runs. And two warpgroups, with 64 rows each, take turns:
//!
//! ```text
//! tensor cores   Q₀·Kⱼ  P₀·Vⱼ₋₁  Q₁·Kⱼ  P₁·Vⱼ₋₁  Q₀·Kⱼ₊₁  P₀·Vⱼ
//! warpgroup 0           softmax j ─────                   softmax j+1
//! warpgroup 1                           softmax j ─────
//! ```
//!
//! A third warpgroup, the `producer`, finds the tiles that are seen, and has TMA bring them into the `stages`.
//! Blocks are persistent, and each takes its next 128 rows from the [`schedule`].

mod producer;
pub mod schedule;
mod stages;

use compat::f16;
use simt::barrier::NamedBarrier;
use simt::pipeline::stages_that_fit;
use simt::tensor::{AccumulatorTile, OperandTile, TILE_COLUMNS};
use simt::{TensorMap, grid, kernel, warp, warpgroup};

use self::producer::Producer;
use self::schedule::RowSchedule;
use self::stages::Stages;
use super::rows::{BlockRows, M_TILE, WarpRows};
use super::softmax::{self, Softmax};
use super::tile::tile_bytes;
use super::{Problem, fragments, queries, steps};

const WARPGROUP_WARPS: u32 = warpgroup::SIZE / warp::SIZE;

/// The warpgroups that multiply, for heads of `size`. With small heads, a softmax takes as long as the products of two others.
const fn consumer_warpgroups(size: u32) -> u32 {
    if size == 64 { 3 } else { 2 }
}

/// The threads of a block: the producers, and then the consumers.
pub const fn threads(size: u32) -> u32 {
    (1 + consumer_warpgroups(size)) * warpgroup::SIZE
}

/// The rows that a block has at a time.
pub const fn height(size: u32) -> u32 {
    consumer_warpgroups(size) * WARPGROUP_WARPS * M_TILE
}

/// The keys in a tile: as many as a consumer has registers for, beside its outputs.
pub const fn tile_keys(size: u32) -> u32 {
    match size {
        64 => 96,
        128 => 128,
        _ => 80,
    }
}

/// The ids of the named barriers. From each of the last two on, there is one for each consumer warpgroup.
const PRODUCERS_BARRIER: u32 = 1;
const TURN_BARRIERS: u32 = 2;
const QUERY_BARRIERS: u32 = 5;

const fn query_bytes(size: u32) -> u32 {
    height(size) * size * size_of::<f16>() as u32
}

const fn stage_count(size: u32) -> u32 {
    stages_that_fit(query_bytes(size), tile_bytes(size, tile_keys(size)), stages::MOST)
}

/// The dynamic shared memory of a block: the stages, and then the queries.
pub const fn shared_bytes(size: u32) -> u32 {
    stage_count(size) * tile_bytes(size, tile_keys(size)) + query_bytes(size)
}

/// `k` and `v` are batches of matrices, by sequence and head, in tiles of [`tile_keys`]. Launch a block for each
/// multiprocessor, but no more than the schedule has items. It may overlap the kernel before.
#[kernel(tier = Sm90a, max_threads = threads(D), D in [64, 128, 256])]
pub fn flash_pingpong<const D: u32>(
    problem: Problem,
    k: TensorMap,
    v: TensorMap,
    schedule: RowSchedule,
) {
    const {
        assert!(D.is_multiple_of(TILE_COLUMNS), "a head must be whole panels");
        assert!(stage_count(D) >= 2, "one tile must be on its way while another is multiplied");
    }
    grid::allow_next();
    let warp = warp::broadcast_warp_id();
    let stages = Stages::<D>::set_up(warp);
    if warp < WARPGROUP_WARPS {
        warpgroup::release_registers::<40>();
        Producer::run(&problem, [k, v], stages, schedule);
    } else {
        if consumer_warpgroups(D) == 2 {
            warpgroup::claim_registers::<232>()
        } else {
            warpgroup::claim_registers::<152>()
        }
        let warp = warp - WARPGROUP_WARPS;
        let mut consumer = Consumer::<D> {
            problem: &problem,
            stages,
            warp,
            turns: Turns::new(warp / WARPGROUP_WARPS, consumer_warpgroups(D)),
        };
        grid::wait_for_previous();
        let mut item = RowSchedule::first_item();
        while item < schedule.items {
            let block = schedule.rows::<D>(&problem, item);
            with_head_size!([64, 128, 256] D as SIZE => item = consumer.attend::<
                { steps(SIZE) },
                { fragments(SIZE) },
                { steps(tile_keys(SIZE)) },
                { fragments(tile_keys(SIZE)) },
            >(block));
        }
    }
}

/// One of the warps that multiply.
struct Consumer<'a, const D: u32> {
    problem: &'a Problem,
    stages: Stages<D>,
    /// Its number among them.
    warp: u32,
    turns: Turns,
}

impl<const D: u32> Consumer<'_, D> {
    /// Computes the warp's rows of `block`, and returns the schedule's next item. The sizes are those of [`flash`](super::flash).
    #[inline(always)]
    fn attend<
        const HEAD_STEPS: usize,
        const HEAD_FRAGMENTS: usize,
        const KEY_STEPS: usize,
        const KEY_FRAGMENTS: usize,
    >(
        &mut self,
        block: BlockRows,
    ) -> u32 {
        let Self { problem, stages, warp, turns } = self;
        let mut rows = WarpRows::<1>::new(problem, block, *warp * M_TILE);
        let [own_queries] = rows.load_queries::<D, HEAD_STEPS>(problem);
        let barrier = NamedBarrier::new(QUERY_BARRIERS + *warp / WARPGROUP_WARPS, warpgroup::SIZE);
        let queries =
            queries::share(&own_queries, shared_bytes(D) - query_bytes(D), *warp, barrier);
        let mut softmax = Softmax::NEW;
        let mut scores = AccumulatorTile::<KEY_FRAGMENTS>::ZERO;
        let mut outputs = AccumulatorTile::<HEAD_FRAGMENTS>::ZERO;

        // The first tile has no product before it to overlap with.
        let (keys, mut header) = stages.wait_for_keys();
        warpgroup::issue_afresh(queries, keys, &mut scores);
        warpgroup::wait::<0>(&mut scores);
        stages.keys.release();
        rows.adjust_if_needed(problem, &header.tile, &mut scores);
        softmax.exponentiate(&mut scores);
        let mut weights: OperandTile<f16, KEY_STEPS> = softmax::narrow(&scores);

        // ANCHOR: mainloop
        let next_item = loop {
            if let Some(next_item) = header.next_item {
                break next_item;
            }
            let keys;
            (keys, header) = stages.wait_for_keys();
            turns.wait();
            warpgroup::issue_afresh(queries, keys, &mut scores);
            warpgroup::issue_transposed(&weights, stages.wait_for_values(), &mut outputs);
            turns.pass();

            warpgroup::wait::<1>(&mut scores);
            stages.keys.release();
            rows.adjust_if_needed(problem, &header.tile, &mut scores);
            let corrections = softmax.exponentiate(&mut scores);
            // This returns at once. But it is a loop, and without one `ptxas` moves the next wait to before the exponentials.
            stages.wait_for_values();

            warpgroup::wait::<0>(&mut outputs);
            stages.values.release();
            softmax::correct(&mut outputs, corrections);
            weights = softmax::narrow(&scores);
        };
        // ANCHOR_END: mainloop

        warpgroup::issue_transposed(&weights, stages.wait_for_values(), &mut outputs);
        let statistics = softmax.finish();
        warpgroup::wait::<0>(&mut outputs);
        stages.values.release();
        rows.store(problem, 0, statistics, &outputs, 0..D);
        next_item
    }
}

// ANCHOR: turns
/// Has the warpgroups start their products strictly one after the other.
struct Turns {
    own: NamedBarrier,
    next: NamedBarrier,
}

impl Turns {
    /// For one `warpgroup` of a `count`, of which number 0 goes first.
    #[inline]
    fn new(warpgroup: u32, count: u32) -> Self {
        // A turn begins when one warpgroup has arrived, and the next one is waiting.
        let barrier = |of: u32| NamedBarrier::new(TURN_BARRIERS + of, 2 * warpgroup::SIZE);
        let turns = Self { own: barrier(warpgroup), next: barrier((warpgroup + 1) % count) };
        if warpgroup == count - 1 {
            turns.pass();
        }
        turns
    }

    #[inline]
    fn wait(&self) {
        self.own.sync();
    }

    #[inline]
    fn pass(&self) {
        self.next.arrive();
    }
}
// ANCHOR_END: turns
