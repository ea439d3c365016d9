//! Quantized weights times up to four tokens, with the weights going from global memory straight to registers.
//!
//! Each weight is used only a few times, so the limit is memory, and the idea is to *keep it busy*:
//! every warp always has a tile of weights on its way, from before the previous kernel has
//! ended until the last one.
//!
//! A warp [meets the same 256 activations](super::schedule::gemv) in tile after tile: it converts them itself,
//! keeps them in registers, and needs no barrier until the end. A lane takes one of the tile's eight pairs
//! in every fourth row. What it multiplies them with is up to a [`Multiplier`]:
//! [integer dot products](super::dp4a::gemv), or [tensor cores](super::mma::gemv_direct).

use core::array::from_fn;
use core::marker::PhantomData;

use bytemuck::Zeroable;
use simt::{Shared, dynamic_shared, grid, thread, warp};

use super::epilogue::gemv::{Partials, Place};
use super::epilogue::{Epilogue, Operands};
use super::fusion::Fusion;
use super::prologue::Activations;
use super::prologue::norm::{BlockNorms, RmsNorm};
use super::prologue::tokens::Tokens;
use super::schedule::gemv::{GemvSchedule, WarpTile};
use crate::formats::layout::{GROUP_ROWS, Layout, Weights};
use crate::formats::{Format, PAIR, SUPER_BLOCK_PAIRS, pairs_in_block};

/// The lanes that have the same pair.
pub const ROW_LANES: u32 = warp::SIZE / SUPER_BLOCK_PAIRS;
/// The rows of a tile that one lane multiplies.
pub const LANE_ROWS: usize = (GROUP_ROWS / ROW_LANES) as usize;

/// A lane's pair of each of its rows, as it comes from memory.
pub type Fetched<F> = [<F as Format>::Packed<4>; LANE_ROWS];

/// What it takes to work out one sum again.
pub struct Output<F, L> {
    /// Its matrix.
    pub w: Weights<F, L>,
    /// That of its token.
    pub norm: RmsNorm,
    /// And that one's [prescale](BlockNorms::prescale).
    pub prescale: f32,
    /// Its token.
    pub token: u32,
    /// Its row.
    pub row: u32,
}

/// A warp's activations for one super-block, in the form that an instruction takes.
pub trait Multiplier<F: Format> {
    /// The tokens that it has.
    const TOKENS: u32;
    /// The dynamic shared memory that a warp needs to load them.
    const SHARED_BYTES: u32 = 0;
    /// What a lane has of a tile's sums.
    type Sums;

    /// The pair of a super-block that this lane owns.
    fn own_pair() -> u32;
    /// The first of its rows in a row group.
    fn own_first_row() -> u32;
    /// Loads super-block `super_block` of its tokens, through the warp's own `memory`.
    fn load(x: &mut Tokens, super_block: u32, memory: Shared<u8>) -> Self;
    /// Multiplies them with a tile.
    fn multiply(&self, weights: Fetched<F>) -> Self::Sums;
    /// Has the warp add its sums to `partials`, which are `[token][row]`, or on its first pass store them there.
    fn accumulate(sums: Self::Sums, partials: Shared<f32>, is_first_pass: bool);
}

/// The dynamic shared memory that a thread block of `warps` needs for each of its row groups.
pub const fn shared_bytes_per_group(warps: u32, tokens: u32) -> u32 {
    warps * tokens * GROUP_ROWS * size_of::<f32>() as u32
}

// ANCHOR: mainloop
/// The whole kernel. Each sum goes through `check` on its way to the epilogue.
///
/// Tokens of floats must be aligned to 16 bytes. Launch at most a thread block for each row group along x,
/// and one for each `M::TOKENS` tokens along y. A block has at most a warp for each super-block,
/// `M::SHARED_BYTES` for each warp, and [`shared_bytes_per_group`] for each of its row groups.
pub fn gemv<F: Format, L: Layout, M: Multiplier<F>>(
    x: Activations,
    w: Weights<F, L>,
    y: Epilogue,
    fusion: Fusion,
    check: impl Fn(f32, Output<F, L>) -> f32,
) {
    grid::allow_next();
    let fusion = fusion.for_layout::<L>();
    let schedule = GemvSchedule::new(fusion.matrices(), w.row_groups(), w.columns);
    let tiles = Tiles::<F, L, M> { w, fusion, schedule, multiplier: PhantomData };
    let first_tile = schedule.first();
    let warp = first_tile.super_block;
    let own_memory = dynamic_shared::<u8>().offset(warp * M::SHARED_BYTES);
    let partials = Partials::new(schedule, M::TOKENS, schedule.warps * M::SHARED_BYTES);
    let first_token = thread::block_idx_y() * M::TOKENS;
    let mut x = Tokens { all: x, first: first_token, norms: BlockNorms::new(fusion.norm) };

    let mut ahead = tiles.start(first_tile);
    tiles.prefetch_small(schedule.after(first_tile));
    fusion.norm.prefetch(w.columns);
    let mut first_operands = Operands::NEUTRAL;
    loop {
        let mut tile = first_tile;
        while schedule.has(tile) {
            let is_first_pass = tile.super_block == warp;
            // Only the first call waits. What the compiler takes out of the loops then comes before that.
            grid::wait_for_previous();
            let activations = M::load(&mut x, tile.super_block, own_memory);
            if is_first_pass {
                first_operands = partials.load_ahead(y, first_token, warp);
            }
            for own_group in 0..schedule.groups.count {
                let sums = activations.multiply(tiles.take(ahead, tile));
                tile = schedule.after(tile);
                tiles.advance(&mut ahead, tile);
                M::accumulate(sums, partials.of(warp, own_group), is_first_pass);
            }
        }
        fusion.upcoming.prefetch();
        if x.norms.finish(M::TOKENS, w.columns) {
            break;
        }
        ahead = tiles.start(schedule.first());
    }

    partials.store_totals(
        y,
        first_token,
        first_operands,
        |sum, Place { matrix, token, row, .. }| {
            let (w, norm, prescale) =
                (fusion.matrix(w, matrix), fusion.norm, x.norms.prescale(token));
            x.norms.factor(token)
                * check(sum, Output { w, norm, prescale, token: first_token + token, row })
        },
    );
}
// ANCHOR_END: mainloop

/// The weights, as one lane loads them.
struct Tiles<F, L, M> {
    w: Weights<F, L>,
    fusion: Fusion,
    schedule: GemvSchedule,
    multiplier: PhantomData<M>,
}

impl<F: Format, L: Layout, M: Multiplier<F>> Tiles<F, L, M> {
    /// The matrix that `tile` is of, and this lane's first row of it.
    fn find(&self, tile: WarpTile) -> (Weights<F, L>, u32) {
        let (matrix, row_group) = self.schedule.groups.find(tile.own_group);
        (self.fusion.matrix(self.w, matrix), row_group * GROUP_ROWS + M::own_first_row())
    }

    /// The pair of each row that this lane takes from `tile`. Past the end of the rows any will do, since it
    /// meets zeros.
    fn pair_in_row(&self, tile: WarpTile) -> u32 {
        let pair = tile.super_block * SUPER_BLOCK_PAIRS + M::own_pair();
        let has_whole_super_blocks = pairs_in_block::<F>() == SUPER_BLOCK_PAIRS;
        if has_whole_super_blocks { pair } else { pair.min(self.w.columns / PAIR - 1) }
    }

    /// This lane's `i`th row, given its first. Past the last any will do, since its result is dropped.
    fn row(&self, first_row: u32, i: usize) -> u32 {
        (first_row + i as u32 * ROW_LANES).min(self.w.rows - 1)
    }

    /// Starts the loads of this lane's part of `tile`.
    fn fetch(&self, tile: WarpTile) -> Fetched<F> {
        let ((w, first_row), pair) = (self.find(tile), self.pair_in_row(tile));
        from_fn(|i| match L::ROWS {
            GROUP_ROWS => w.streamed().fetch_below(first_row, i as u32 * ROW_LANES, pair),
            _ => w.fetch(self.row(first_row, i), pair),
        })
    }

    /// Asks for the `first` tile, which is allowed before the previous kernel has ended.
    #[inline(always)]
    fn start(&self, first: WarpTile) -> Fetched<F> {
        if !L::MAY_BE_READ_EARLY {
            self.prefetch_raw(first);
            return Zeroable::zeroed();
        }
        self.fetch(first)
    }

    /// The `tile` whose turn it is, which may have been fetched `ahead`.
    #[inline(always)]
    fn take(&self, ahead: Fetched<F>, tile: WarpTile) -> Fetched<F> {
        if L::MAY_BE_READ_EARLY {
            return ahead;
        }
        let fetched = self.fetch(tile);
        self.prefetch_raw(self.schedule.after(tile));
        fetched
    }

    /// Asks for the `next` tile.
    #[inline(always)]
    fn advance(&self, ahead: &mut Fetched<F>, next: WarpTile) {
        if L::MAY_BE_READ_EARLY && self.schedule.has(next) {
            *ahead = self.fetch(next);
        }
    }

    /// One small tile for each warp is too little to keep memory busy until the activations are ready. A second comes only as far as
    /// the L2 cache, since the activations would queue behind its loads.
    #[inline(always)]
    fn prefetch_small(&self, tile: WarpTile) {
        const SMALL: u32 = 3 << 10;
        let tile_bytes = GROUP_ROWS * F::BYTES as u32 * SUPER_BLOCK_PAIRS / pairs_in_block::<F>();
        // With a grid, the lookups are the limit.
        let pays = L::MAY_BE_READ_EARLY && tile_bytes <= SMALL && !F::HAS_GRID;
        if pays && self.schedule.has(tile) && warp::lane_id() == 0 {
            let (matrix, row_group) = self.schedule.groups.find(tile.own_group);
            let bytes_before = tile.super_block as usize * tile_bytes as usize;
            let bytes_left = GROUP_ROWS as usize * self.w.row_bytes as usize - bytes_before;
            let start =
                self.fusion.matrix(self.w, matrix).row_group(row_group).offset(bytes_before);
            start.prefetch_bytes(bytes_left.min(tile_bytes as usize) as u32);
        }
    }

    /// Raw weights come only as far as the L2 cache ahead of their turn. The previous kernel may be writing them, and they take
    /// so many loads that the activations would queue behind those.
    fn prefetch_raw(&self, tile: WarpTile) {
        if self.schedule.has(tile) {
            let (w, first_row) = self.find(tile);
            for i in 0..LANE_ROWS {
                w.prefetch(self.row(first_row, i), self.pair_in_row(tile));
            }
        }
    }
}

/// Adds `sums` to the partial sums that are `stride` apart from `first` on, or on the first pass stores them.
#[inline]
pub fn add_to<const N: usize>(
    first: Shared<f32>,
    stride: u32,
    sums: [f32; N],
    is_first_pass: bool,
) {
    let before: [f32; N] =
        from_fn(|i| if is_first_pass { 0.0 } else { first.load(i as u32 * stride) });
    for i in 0..N {
        first.store(i as u32 * stride, before[i] + sums[i]);
    }
}
