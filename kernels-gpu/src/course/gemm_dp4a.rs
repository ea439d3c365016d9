//! Quantized weights times many tokens.
//!
//! With many tokens the limit is arithmetic, not memory, so the idea is *reuse*. A block owns a tile
//! of 128 rows by 64 tokens, and walks along K in steps of 128 values. At each step it unpacks the
//! weights and quantizes the activations once, into shared memory, where every format looks the same.
//! Then each thread multiplies 8 rows with 4 tokens, so that one shared load feeds ten `dp4a`s.
//!
//! ```text
//!              rows 0..64   rows 64..128        in a warp, a lane owns every 8th row
//! tokens  0..16   warp 0       warp 1           and every 4th token
//! tokens 16..32   warp 2       warp 3
//!     ...
//! ```

use core::array::from_fn;

use simt::{Shared, Tier, grid, kernel, shared_array, thread, warp};

use crate::formats::kind::Kind;
use crate::formats::layout::{Layout, Raw, Tiled, Weights};
use crate::formats::{Format, MatrixMut, PAIR, SUB_BLOCK, SubBlock, unpack};
use crate::matmul::dp4a::dot::{ActivationBlock, Scales, add_dot, sum_of};
use crate::matmul::prologue::Activations;
use crate::matmul::prologue::quantize::{self, LANE_VALUES};

/// The threads of a block.
pub const THREADS: u32 = 256;
/// The rows of a block's tile.
pub const TILE_ROWS: u32 = 128;
/// The tokens of a block's tile.
pub const TILE_TOKENS: u32 = 64;
/// The values along K that are in shared memory at a time.
const STEP: u32 = 128;
const STEP_SUB_BLOCKS: u32 = STEP / SUB_BLOCK;

const THREAD_ROWS: usize = 8;
const THREAD_TOKENS: usize = 4;
const ROW_LANES: u32 = 8;
const TOKEN_LANES: u32 = 4;

// ANCHOR: kernel
/// `x` must be f32s or Q8_1 blocks. Launch a block for each tile. It may overlap the kernel before.
#[kernel(
    max_threads = THREADS,
    // One block computes while the other loads, if there are the registers and the shared memory for two.
    min_blocks = match simt::tier() { Tier::Sm90a => 2, Tier::Sm80 if !F::HAS_MIN => 2, _ => 1 },
    F in crate::course_formats!,
    L in [Raw, Tiled],
)]
pub fn gemm_dp4a<F: Format, L: Layout>(x: Activations, w: Weights<F, L>, y: MatrixMut<f32>) {
    let weight_tile = WeightTile::new(shared_array::<_, { WeightTile::WORDS }>());
    let token_tile = TokenTile::new(shared_array::<_, { TokenTile::WORDS }>());
    let scales = if F::SCALE_VALUES == PAIR { Scales::Shared } else { Scales::Separate };

    // Blocks that run together share their rows, so the weights come from memory only once.
    let token_tiles = x.tokens().div_ceil(TILE_TOKENS);
    let first_token = thread::block_idx_x() % token_tiles * TILE_TOKENS;
    let first_row = thread::block_idx_x() / token_tiles * TILE_ROWS;
    let (own_row, own_token) = first_own_output(thread::thread_idx_x());
    let (rows, tokens) = (weight_tile.skip(own_row), token_tile.skip(own_token));

    grid::wait_for_previous();
    let mut sums = [[0.0; THREAD_TOKENS]; THREAD_ROWS];
    for column in (0..w.columns).step_by(STEP as usize) {
        stage_weights(weight_tile, w, first_row, column);
        stage_activations::<F>(token_tile, x, first_token, column);
        thread::sync_threads();
        for first in (0..STEP_SUB_BLOCKS).step_by(2) {
            let both = [first, first + 1];
            let activations: [_; THREAD_TOKENS] = from_fn(|token| {
                both.map(|index| tokens.load_activations::<F>(index, token as u32 * TOKEN_LANES))
            });
            for row in 0..THREAD_ROWS {
                let weights =
                    both.map(|index| rows.load_weights::<F>(index, row as u32 * ROW_LANES));
                for token in 0..THREAD_TOKENS {
                    let sum = &mut sums[row][token];
                    *sum = add_dot::<F, 1>(*sum, weights, activations[token], scales);
                }
            }
        }
        thread::sync_threads();
    }
    grid::allow_next();

    // The compiler can't see through a shuffle, so it works these out afresh and the loop needn't keep them.
    let (own_row, own_token) = first_own_output(warp::shuffle_xor(thread::thread_idx_x(), 0));
    for row in 0..THREAD_ROWS {
        for token in 0..THREAD_TOKENS {
            let in_the_tile =
                (own_token + token as u32 * TOKEN_LANES, own_row + row as u32 * ROW_LANES);
            y.store(first_token + in_the_tile.0, first_row + in_the_tile.1, sums[row][token]);
        }
    }
}
// ANCHOR_END: kernel

/// The first row and the first token of the tile whose product a `thread` adds up.
fn first_own_output(thread: u32) -> (u32, u32) {
    let (warp, lane) = (thread / warp::SIZE, thread % warp::SIZE);
    // Shared memory serves a 16-byte load in half the time if lanes 1 or 2 apart read the same
    // address. So lanes 1 apart share their rows, and lanes 2 apart their tokens.
    let (row_lane, token_lane) = (lane / 2 % ROW_LANES, lane % 2 + lane / 16 * 2);
    let first_row = warp % 2 * ROW_LANES * THREAD_ROWS as u32 + row_lane;
    let first_token = warp / 2 * TOKEN_LANES * THREAD_TOKENS as u32 + token_lane;
    (first_row, first_token)
}

/// A warp takes the four pairs of eight rows at a time.
fn stage_weights<F: Format, L: Layout>(
    tile: WeightTile,
    w: Weights<F, L>,
    first_row: u32,
    column: u32,
) {
    const ROWS_AT_ONCE: u32 = THREADS / (STEP / PAIR);
    const TURNS: usize = (TILE_ROWS / ROWS_AT_ONCE) as usize;
    let (warp, lane) = (thread::thread_idx_x() / warp::SIZE, thread::thread_idx_x() % warp::SIZE);
    let (own_row, pair) = (warp * 8 + lane % 8, lane / 8);
    // Past an edge any weights will do: they meet zeros, or their results are dropped.
    let pair_in_row = (column / PAIR + pair).min(w.columns / PAIR - 1);
    let row_in_matrix =
        |turn: usize| (first_row + own_row + turn as u32 * ROWS_AT_ONCE).min(w.rows - 1);
    let fetched: [_; TURNS] = from_fn(|turn| w.fetch(row_in_matrix(turn), pair_in_row));

    let (tile, indices) = (tile.skip(own_row), F::sub_blocks(pair));
    for turn in 0..TURNS {
        let (sub_blocks, row) =
            (unpack::<F>(fetched[turn], pair_in_row), turn as u32 * ROWS_AT_ONCE);
        for which in 0..2 {
            let (SubBlock { codes, scale, min }, index) = (sub_blocks[which], indices[which]);
            tile.codes(index, row).store_vector(0_u32, codes);
            tile.scale(index, row).store(0_u32, scale);
            if F::HAS_MIN {
                tile.min_or_sum(index, row).store(0_u32, min);
            }
        }
    }
}

/// Sixteen neighbouring threads take a token's step, half a sub-block each.
fn stage_activations<F: Format>(tile: TokenTile, x: Activations, first_token: u32, column: u32) {
    const TOKEN_THREADS: u32 = STEP / LANE_VALUES;
    const TOKENS_AT_ONCE: u32 = THREADS / TOKEN_THREADS;
    let own_token = thread::thread_idx_x() / TOKEN_THREADS;
    let own_column = thread::thread_idx_x() % TOKEN_THREADS * LANE_VALUES;
    let tokens: [u32; (TILE_TOKENS / TOKENS_AT_ONCE) as usize] =
        from_fn(|turn| turn as u32 * TOKENS_AT_ONCE);
    // Saying that floats are f32s drops the code for the others, and the registers that it would take.
    let x = Activations { kind: if x.kind == Kind::Q8_1 { Kind::Q8_1 } else { Kind::F32 }, ..x };
    let loaded =
        quantize::load(x, tokens.map(|token| first_token + own_token + token), column + own_column);

    let (index, half) = (own_column / SUB_BLOCK, own_column / LANE_VALUES % 2);
    let tile = tile.skip(own_token);
    for (&token, loaded) in tokens.iter().zip(&loaded) {
        tile.codes(index, token).store_vector(2 * half, loaded.codes.map(|[word]| word));
        let sum = if F::HAS_MIN {
            warp::reduce::<2, _>(sum_of(&loaded.codes), i32::wrapping_add)
        } else {
            0
        };
        if half == 0 {
            tile.scale(index, token).store(0_u32, loaded.scale);
        } else if F::HAS_MIN {
            tile.min_or_sum(index, token).store(0_u32, sum as f32);
        }
    }
}

/// The words of a sub-block's codes. Its scale, and its minimum or sum, take one more each.
const CODE_WORDS: u32 = 4;

type WeightTile = Tile<TILE_ROWS>;
type TokenTile = Tile<TILE_TOKENS>;

/// One step of `LINES` rows or tokens in shared memory, as three planes that are indexed `[sub-block][line]`.
/// Lanes with neighbouring lines then read neighbouring banks.
#[derive(Clone, Copy)]
struct Tile<const LINES: u32> {
    codes: Shared<[u32; 4]>,
    scales: Shared<f32>,
}

impl<const LINES: u32> Tile<LINES> {
    /// A spare line puts the sub-blocks of one token, which are written together, on different banks.
    const PITCH: u32 = LINES + 1;
    const PLANE: u32 = STEP_SUB_BLOCKS * Self::PITCH;
    const WORDS: usize = (CODE_WORDS + 2) as usize * Self::PLANE as usize;

    fn new(words: Shared<u32>) -> Self {
        Self { codes: words.cast(), scales: words.offset(CODE_WORDS * Self::PLANE).cast() }
    }

    /// The tile without its first `lines`.
    fn skip(self, lines: u32) -> Self {
        Self { codes: self.codes.offset(lines), scales: self.scales.offset(lines) }
    }

    fn codes(self, sub_block: u32, line: u32) -> Shared<u32> {
        self.codes.offset(sub_block * Self::PITCH).offset(line).cast()
    }

    fn scale(self, sub_block: u32, line: u32) -> Shared<f32> {
        self.scales.offset(sub_block * Self::PITCH).offset(line)
    }

    /// The minimum of a sub-block of weights, or the sum of the activation codes that it multiplies.
    fn min_or_sum(self, sub_block: u32, line: u32) -> Shared<f32> {
        self.scale(sub_block, line).offset(Self::PLANE)
    }

    fn load_weights<F: Format>(self, sub_block: u32, line: u32) -> SubBlock {
        SubBlock {
            codes: self.codes(sub_block, line).load_vector(0_u32),
            scale: self.scale(sub_block, line).load(0_u32),
            min: if F::HAS_MIN { self.min_or_sum(sub_block, line).load(0_u32) } else { 0.0 },
        }
    }

    fn load_activations<F: Format>(self, sub_block: u32, line: u32) -> ActivationBlock<1> {
        let SubBlock { codes, scale, min: sum } = self.load_weights::<F>(sub_block, line);
        ActivationBlock { codes: codes.map(|word| [word]), scale, sum }
    }
}
