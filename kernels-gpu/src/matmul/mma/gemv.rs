//! Quantized weights times up to 16 tokens, on tensor cores and in one launch.
//!
//! The other GEMVs stop at four tokens, and a GEMM spends microseconds on packing its
//! activations and adding up its partial sums. This kernel has a GEMV's shape and a GEMM's copies.
//! A warp [meets the same 256 activations](crate::matmul::schedule::gemv) in tile after tile, so the idea is
//! to *keep the B operands in registers*: it narrows them itself, and only weights go through shared memory.
//!
//! ```text
//! warp 0: ring of tiles ── decode ── mma ──> its partial sums of 16 rows × 16 tokens ─┐
//! warp 1: ring of tiles ── decode ── mma ──> its partial sums ────────────────────────┼─ barrier ─> totals
//!   ..                                                                                ┘
//! ```

use core::array::from_fn;

use compat::f16;
use simt::tensor::{AccumulatorTile, Element, Fragment, FragmentB, Position};
use simt::{Shared, Tier, async_copy, dynamic_shared, grid, kernel, thread, tier, warp};

use super::copy::{self, Copiers};
use crate::formats::fragments::{CHUNK, Decoder, Step, group_bytes};
use crate::formats::layout::{GROUP_ROWS, Tiled, Weights};
use crate::formats::{SUB_BLOCK, SUPER_BLOCK};
use crate::matmul::FRAGMENT_TOKENS;
use crate::matmul::epilogue::Epilogue;
use crate::matmul::prologue::Activations;
use crate::matmul::prologue::scaling::{Scaling, largest};
use crate::matmul::schedule::gemv::{GemvSchedule, MAX_WARPS, WarpTile};

/// The `mma`s along K of a warp's tile.
const SUB_BLOCKS: usize = (SUPER_BLOCK / SUB_BLOCK) as usize;
const MOST_STAGES: u32 = 3;

/// The tiles in a warp's ring. A third keeps memory busy for longer while the activations load.
const fn stages<D: Decoder>(tier: Tier) -> u32 {
    /// With larger tiles, three for each of the most warps wouldn't leave room for the sums.
    const SMALL_TILE_BYTES: u32 = 3 << 10;
    let has_room = matches!(tier, Tier::Sm90a) && group_bytes::<D>(SUPER_BLOCK) <= SMALL_TILE_BYTES;
    if has_room { MOST_STAGES } else { 2 }
}

/// The dynamic shared memory that a thread block needs for each of its row groups.
pub const fn shared_bytes_per_group(fragments: u32) -> u32 {
    fragments * FRAGMENT_TOKENS * GROUP_ROWS * size_of::<f32>() as u32
}

/// And for each of its warps.
pub const fn shared_bytes_per_warp<D: Decoder>(fragments: u32, tier: Tier) -> u32 {
    stages::<D>(tier) * group_bytes::<D>(SUPER_BLOCK) + 2 * shared_bytes_per_group(fragments)
}

/// `x` must be floats, with tokens aligned to 16 bytes, and K whole chunks. Launch at most a thread block for
/// each row group along x, and one for each `FRAGMENTS` fragments of tokens along y. It may overlap the
/// kernel before.
#[kernel(max_threads = MAX_WARPS * warp::SIZE, D in crate::decoded_formats!, FRAGMENTS in [1, 2])]
pub fn gemv_mma<D: Decoder<Operand = f16>, const FRAGMENTS: usize>(
    x: Activations,
    w: Weights<D, Tiled>,
    y: Epilogue,
) {
    grid::allow_next();
    let schedule = GemvSchedule::new(w.row_groups(), w.columns);
    let first_tile = schedule.first();
    let warp = first_tile.super_block;
    let mut ring = Ring::start(w, schedule, first_tile);
    let after_the_rings = Ring::<D>::memory(schedule.warps).cast();
    let mut totals = Totals::<FRAGMENTS>::new(after_the_rings, schedule);
    let first_token = thread::block_idx_y() * AccumulatorTile::<FRAGMENTS>::COLUMNS;

    grid::wait_for_previous();
    // In the last pass a warp may have no super-block, but it still comes to the barriers.
    let mut super_block = warp;
    while (super_block - warp) * SUPER_BLOCK < w.columns {
        let activations: [EightTokens; FRAGMENTS] = from_fn(|fragment| {
            EightTokens::load(x, w, first_token + fragment as u32 * FRAGMENT_TOKENS, super_block)
        });
        let (columns, is_first_pass) =
            (columns_inside(w.columns, super_block), super_block == warp);
        for own_group in 0..schedule.own_groups {
            let sums = multiply::<D, FRAGMENTS>(ring.wait(), &activations, columns);
            ring.refill();
            totals.add(own_group, warp, &sums, is_first_pass);
        }
        super_block += schedule.warps;
    }
    totals.store(warp, y, first_token);
}

/// How much of `super_block` lies inside a row of `columns`.
#[inline]
fn columns_inside(columns: u32, super_block: u32) -> u32 {
    columns.saturating_sub(super_block * SUPER_BLOCK).min(SUPER_BLOCK)
}

fn multiply<D: Decoder<Operand = f16>, const FRAGMENTS: usize>(
    tile: Shared<u8>,
    activations: &[EightTokens; FRAGMENTS],
    columns: u32,
) -> AccumulatorTile<FRAGMENTS> {
    const IN_A_CHUNK: usize = (CHUNK / SUB_BLOCK) as usize;
    let (tile, mut sums) = (Step::<D>::new(tile), AccumulatorTile::ZERO);
    for chunk in 0..SUPER_BLOCK / CHUNK {
        if chunk * CHUNK < columns {
            let weights = tile.decode(chunk);
            for i in 0..IN_A_CHUNK {
                for fragment in 0..FRAGMENTS {
                    let tokens = activations[fragment].sub_blocks[chunk as usize * IN_A_CHUNK + i];
                    warp::mma(weights[i], tokens, &mut sums[fragment]);
                }
            }
        }
    }
    for position in AccumulatorTile::<FRAGMENTS>::positions() {
        sums[position] *= activations[position.fragment].factors[position.element];
    }
    sums
}

/// A super-block of eight tokens, as B operands in the order in which the weights are decoded.
struct EightTokens {
    sub_blocks: [FragmentB<f16>; SUB_BLOCKS],
    /// What undoes the scaling of the two tokens that this lane has sums for.
    factors: [f32; 2],
}

impl EightTokens {
    /// Four lanes share a token. Past the last token or column any values will do: their products are dropped.
    fn load<D: Decoder>(
        x: Activations,
        w: Weights<D, Tiled>,
        first_token: u32,
        super_block: u32,
    ) -> Self {
        let (own_token, quarter) = (warp::lane_id() / 4, warp::lane_id() % 4);
        let columns = columns_inside(w.columns, super_block);
        // All lanes of a warp without a super-block read one token, which is cheapest. It also keeps the compiler
        // from working out the tokens' addresses before the first pass, for which there are no registers.
        let token = if columns > 0 { first_token + own_token } else { 0 };
        // Value `within` of the sub-block that is decoded `place`th. Its constant part is added last.
        let column_of = |place: usize, within: u32| {
            let column = D::order(place as u32 / 2)[place % 2] * SUB_BLOCK;
            let chunk = column - column % CHUNK;
            let chunk = if chunk < columns { super_block * SUPER_BLOCK + chunk } else { 0 };
            (chunk + within) as usize + (column % CHUNK) as usize
        };
        let values: [[f32; 4]; SUB_BLOCKS] = if D::EVENS_FIRST {
            let fours = x.load_floats(token, |place| column_of(place, 4 * quarter));
            fours.map(|[a, b, c, d]| [a, c, b, d])
        } else {
            let left_then_right = |i: usize| column_of(i / 2, 2 * quarter) + 8 * (i % 2);
            bytemuck::cast(x.load_floats::<2, { 2 * SUB_BLOCKS }>(token, left_then_right))
        };

        let of_the_token = warp::reduce::<4, _>(largest(values.as_flattened()), u32::max);
        let scaling = Scaling::for_largest(of_the_token);
        let pack = |low: f32, high: f32| f16::pack(scaling.apply(low), scaling.apply(high));
        let factor = scaling.factor() * w.scale * D::FACTOR;
        let factor_of = |token: u32| warp::shuffle(factor, 4 * token);
        Self {
            sub_blocks: values.map(|[a, b, c, d]| Fragment::new([pack(a, b), pack(c, d)])),
            factors: [0, 1].map(|i| factor_of(Position::first_column() + i)),
        }
    }
}

/// A warp's next few tiles, on their way into shared memory.
struct Ring<D> {
    w: Weights<D, Tiled>,
    schedule: GemvSchedule,
    memory: Shared<u8>,
    /// The stage of the oldest tile.
    stage: u32,
    /// The first tile that has not been started.
    next: WarpTile,
}

impl<D: Decoder> Ring<D> {
    const TILE_BYTES: u32 = group_bytes::<D>(SUPER_BLOCK);

    /// Where the ring of `warp` starts.
    fn memory(warp: u32) -> Shared<u8> {
        dynamic_shared().offset(warp * stages::<D>(tier()) * Self::TILE_BYTES)
    }

    fn start(w: Weights<D, Tiled>, schedule: GemvSchedule, first: WarpTile) -> Self {
        let memory = Self::memory(first.super_block);
        let mut ring = Self { w, schedule, memory, stage: 0, next: first };
        // Only a loop of constant length is unrolled, and the tier is no constant yet.
        for stage in 0..MOST_STAGES {
            if stage < stages::<D>(tier()) {
                ring.refill();
            }
        }
        ring
    }

    /// The oldest tile.
    fn wait(&self) -> Shared<u8> {
        copy::wait_for_oldest(stages::<D>(tier()));
        warp::sync_warp();
        self.oldest()
    }

    /// Starts the next tile in place of the oldest.
    fn refill(&mut self) {
        let WarpTile { row_group, super_block } = self.next;
        let rows_before = (row_group * GROUP_ROWS) as usize * self.w.row_bytes as usize;
        let tiles_before = super_block as usize * Self::TILE_BYTES as usize;
        let source = self.w.start.offset(rows_before).offset(tiles_before);
        let bytes = group_bytes::<D>(columns_inside(self.w.columns, super_block));
        warp::sync_warp();
        Copiers::warp(Self::TILE_BYTES).start(self.oldest(), source, bytes);
        async_copy::commit();
        self.next = self.schedule.after(self.next);
        self.stage = if self.stage + 1 < stages::<D>(tier()) { self.stage + 1 } else { 0 };
    }

    fn oldest(&self) -> Shared<u8> {
        self.memory.offset(self.stage * Self::TILE_BYTES)
    }
}

/// The sums of the block's row groups, each as its registers are: `[fragment][lane][4]`.
struct Totals<const FRAGMENTS: usize> {
    /// The warps' partial sums of one row group, twice: so a warp can write the next while others add up the last.
    partials: Shared<f32>,
    totals: Shared<f32>,
    turn: u32,
    schedule: GemvSchedule,
}

impl<const FRAGMENTS: usize> Totals<FRAGMENTS> {
    const FRAGMENT_OUTPUTS: u32 = FRAGMENT_TOKENS * GROUP_ROWS;
    const OUTPUTS: u32 = FRAGMENTS as u32 * Self::FRAGMENT_OUTPUTS;

    fn new(partials: Shared<f32>, schedule: GemvSchedule) -> Self {
        let totals = partials.offset(2 * schedule.warps * Self::OUTPUTS);
        Self { partials, totals, turn: 0, schedule }
    }

    /// Adds every warp's `sums` to the block's row group number `own_group`, always in the same order.
    fn add(
        &mut self,
        own_group: u32,
        warp: u32,
        sums: &AccumulatorTile<FRAGMENTS>,
        is_first: bool,
    ) {
        let warps = self.schedule.warps;
        let partials = self.partials.offset(self.turn * warps * Self::OUTPUTS);
        let ours = partials.offset(warp * Self::OUTPUTS + 4 * warp::lane_id());
        for fragment in 0..FRAGMENTS {
            ours.store_vector(fragment as u32 * Self::FRAGMENT_OUTPUTS, sums[fragment]);
        }
        thread::sync_threads();
        for_each_own(warp, Self::OUTPUTS, |output| {
            let of_warp = |warp: u32| {
                if warp < warps { partials.offset(output).load(warp * Self::OUTPUTS) } else { 0.0 }
            };
            let total = self.totals.offset(own_group * Self::OUTPUTS + output);
            let before = if is_first { 0.0 } else { total.load(0_u32) };
            total.store(0_u32, (0..MAX_WARPS).map(of_warp).sum::<f32>() + before);
        });
        self.turn ^= 1;
    }

    /// Neighbouring threads write neighbouring rows.
    fn store(self, warp: u32, y: Epilogue, first_token: u32) {
        thread::sync_threads();
        for_each_own(warp, self.schedule.own_groups * Self::OUTPUTS, |output| {
            let row_group = GemvSchedule::row_group(output / Self::OUTPUTS);
            let (token, row) = (output % Self::OUTPUTS / GROUP_ROWS, output % GROUP_ROWS);
            let fragment = self.totals.offset(output - output % Self::FRAGMENT_OUTPUTS);
            let total = fragment.load(place_in_fragment(row, token % FRAGMENT_TOKENS));
            if y.is_for_tensor_cores(row_group) {
                y.store(first_token + token, row_group * GROUP_ROWS + row, total);
            }
        });
    }
}

/// Where a sum lies among a fragment's registers, lane after lane.
#[inline]
fn place_in_fragment(row: u32, column: u32) -> u32 {
    let lane = 4 * (row % 8) + column / 2;
    let register = 2 * (row / 8) + column % 2;
    4 * lane + register
}

/// The block's threads take `0..count` in turn. That is a multiple of 32, so a warp's lanes stay together.
fn for_each_own(warp: u32, count: u32, mut work: impl FnMut(u32)) {
    let mut first = warp * warp::SIZE;
    while first < count {
        work(first + warp::lane_id());
        first += thread::block_dim_x();
    }
}
