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

use simt::{Global, GlobalMut, Shared, Tier, grid, kernel, shared_array, thread, warp};

use super::dot::{ActivationRun, add_dot, sum_of};
use crate::formats::kind::Kind;
use crate::formats::layout::{Layout, Raw, Tiled, Weights};
use crate::formats::{Format, RUN, Run, SLICE, unpack};
use crate::matmul::Problem;
use crate::matmul::prologue::quantize::{OCTET, load_octets};

/// The threads of a block.
pub const THREADS: u32 = 256;
/// The rows of a block's tile.
pub const TILE_ROWS: u32 = 128;
/// The tokens of a block's tile.
pub const TILE_TOKENS: u32 = 64;
/// The values along K that are in shared memory at a time.
const STEP: u32 = 128;
const STEP_RUNS: u32 = STEP / RUN;

const THREAD_ROWS: usize = 8;
const THREAD_TOKENS: usize = 4;
const ROW_LANES: u32 = 8;
const TOKEN_LANES: u32 = 4;

// ANCHOR: kernel
/// `x` must be f32s or Q8_1 blocks. Launch a block for each tile. It may overlap the kernel before.
#[kernel(
    max_threads = THREADS,
    // One block computes while the other loads, but Turing has the shared memory for only one.
    min_blocks = if matches!(simt::tier(), Tier::Sm75) { 1 } else { 2 },
    F in crate::weight_formats!,
    L in [Raw, Tiled],
)]
pub fn gemm_dp4a<F: Format, L: Layout>(
    x: Global<u8>,
    w: Global<u8>,
    y: GlobalMut<f32>,
    problem: Problem,
) {
    let weight_tile = WeightTile::new(shared_array::<_, { WeightTile::WORDS }>());
    let token_tile = TokenTile::new(shared_array::<_, { TokenTile::WORDS }>());
    let weights = Weights::<F, L>::new(w, problem.w_stride);

    // Blocks that run together share their rows, so the weights come from memory only once.
    let token_tiles = problem.m.div_ceil(TILE_TOKENS);
    let first_token = thread::block_idx_x() % token_tiles * TILE_TOKENS;
    let first_row = thread::block_idx_x() / token_tiles * TILE_ROWS;
    let (own_row, own_token) = first_own_output();
    let (rows, tokens) = (weight_tile.skip(own_row), token_tile.skip(own_token));

    grid::wait_for_previous();
    let mut sums = [[0.0; THREAD_TOKENS]; THREAD_ROWS];
    for column in (0..problem.k).step_by(STEP as usize) {
        stage_weights(weight_tile, weights, problem, first_row, column);
        stage_activations::<F>(token_tile, x, problem, first_token, column);
        thread::sync_threads();
        for pair in 0..STEP_RUNS / 2 {
            let runs = [2 * pair, 2 * pair + 1];
            let x: [_; THREAD_TOKENS] = from_fn(|t| {
                runs.map(|run| tokens.load_activations::<F>(run, t as u32 * TOKEN_LANES))
            });
            for r in 0..THREAD_ROWS {
                let w = runs.map(|run| rows.load_weights::<F>(run, r as u32 * ROW_LANES));
                for t in 0..THREAD_TOKENS {
                    sums[r][t] = add_dot::<F>(sums[r][t], w, x[t], F::SCALE_VALUES == 2 * RUN);
                }
            }
        }
        thread::sync_threads();
    }
    grid::allow_next();

    for r in 0..THREAD_ROWS {
        for t in 0..THREAD_TOKENS {
            let (token, row) = (own_token + t as u32 * TOKEN_LANES, own_row + r as u32 * ROW_LANES);
            problem.store(y, first_token + token, first_row + row, sums[r][t]);
        }
    }
}
// ANCHOR_END: kernel

/// The first row and the first token of the tile whose product this thread adds up.
fn first_own_output() -> (u32, u32) {
    let (warp, lane) = (thread::thread_idx_x() / warp::SIZE, thread::thread_idx_x() % warp::SIZE);
    // Shared memory serves a 16-byte load in half the time if lanes 1 or 2 apart read the same
    // address. So lanes 1 apart share their rows, and lanes 2 apart their tokens.
    let (row_lane, token_lane) = (lane / 2 % ROW_LANES, lane % 2 + lane / 16 * 2);
    let first_row = warp % 2 * ROW_LANES * THREAD_ROWS as u32 + row_lane;
    let first_token = warp / 2 * TOKEN_LANES * THREAD_TOKENS as u32 + token_lane;
    (first_row, first_token)
}

/// A warp takes the four slices of eight rows at a time.
fn stage_weights<F: Format, L: Layout>(
    tile: WeightTile,
    weights: Weights<F, L>,
    problem: Problem,
    first_row: u32,
    column: u32,
) {
    const ROWS_AT_ONCE: u32 = THREADS / (STEP / SLICE);
    let thread = thread::thread_idx_x();
    let (own_row, slice) = (thread / warp::SIZE * 8 + thread % 8, thread % warp::SIZE / 8);
    // Past an edge any weights will do: they meet zeros, or their results are dropped.
    let slice_in_row = (column / SLICE + slice).min(problem.k / SLICE - 1);
    let fetch = |i: usize| {
        weights
            .fetch((first_row + own_row + i as u32 * ROWS_AT_ONCE).min(problem.n - 1), slice_in_row)
    };
    let fetched: [_; (TILE_ROWS / ROWS_AT_ONCE) as usize] = from_fn(fetch);
    for i in 0..fetched.len() {
        let (tile, row) = (tile.skip(own_row), i as u32 * ROWS_AT_ONCE);
        for (run, &index) in unpack::<F>(fetched[i], slice_in_row).iter().zip(&F::runs(slice)) {
            tile.codes(index, row).store_vector(0_u32, run.codes);
            tile.scale(index, row).store(0_u32, run.scale);
            if F::HAS_MIN {
                tile.min_or_sum(index, row).store(0_u32, run.min);
            }
        }
    }
}

/// Sixteen neighbouring threads take a token's step, an octet each.
fn stage_activations<F: Format>(
    tile: TokenTile,
    x: Global<u8>,
    problem: Problem,
    first_token: u32,
    column: u32,
) {
    const OCTETS: u32 = STEP / OCTET;
    const TOKENS_AT_ONCE: u32 = THREADS / OCTETS;
    let (thread, octet) = (thread::thread_idx_x(), thread::thread_idx_x() % OCTETS);
    let tokens: [u32; (TILE_TOKENS / TOKENS_AT_ONCE) as usize] =
        from_fn(|i| i as u32 * TOKENS_AT_ONCE + thread / OCTETS);
    // Saying that floats are f32s drops the code for the others, and the registers that it would take.
    let x_kind = if problem.x_kind == Kind::Q8_1 { Kind::Q8_1 } else { Kind::F32 };
    let problem = Problem { x_kind, ..problem };
    let loaded =
        load_octets(x, problem, tokens.map(|token| first_token + token), column + octet * OCTET);
    let (run, half) = (octet / 2, octet % 2);
    for (&token, loaded) in tokens.iter().zip(&loaded) {
        tile.codes(run, token).store_vector(2 * half, loaded.codes);
        let sum = if F::HAS_MIN {
            warp::reduce::<2, _>(sum_of(&loaded.codes), i32::wrapping_add)
        } else {
            0
        };
        if half == 0 {
            tile.scale(run, token).store(0_u32, loaded.scale);
        } else if F::HAS_MIN {
            tile.min_or_sum(run, token).store(0_u32, sum as f32);
        }
    }
}

type WeightTile = Tile<TILE_ROWS>;
type TokenTile = Tile<TILE_TOKENS>;

/// One step of `LINES` rows or tokens in shared memory, as three planes that are indexed `[run][line]`.
/// Lanes with neighbouring lines then read neighbouring banks.
#[derive(Clone, Copy)]
struct Tile<const LINES: u32> {
    codes: Shared<[u32; 4]>,
    scales: Shared<f32>,
}

impl<const LINES: u32> Tile<LINES> {
    /// A spare line puts the runs of one token, which are written together, on different banks.
    const PITCH: u32 = LINES + 1;
    const PLANE: u32 = STEP_RUNS * Self::PITCH;
    const WORDS: usize = (4 + 1 + 1) * Self::PLANE as usize;

    fn new(words: Shared<u32>) -> Self {
        Self { codes: words.cast(), scales: words.offset(4 * Self::PLANE).cast() }
    }

    /// The tile without its first `lines`.
    fn skip(self, lines: u32) -> Self {
        Self { codes: self.codes.offset(lines), scales: self.scales.offset(lines) }
    }

    fn codes(self, run: u32, line: u32) -> Shared<u32> {
        self.codes.offset(run * Self::PITCH + line).cast()
    }

    fn scale(self, run: u32, line: u32) -> Shared<f32> {
        self.scales.offset(run * Self::PITCH + line)
    }

    /// The minimum of a run of weights, or the sum of the activation codes that it multiplies.
    fn min_or_sum(self, run: u32, line: u32) -> Shared<f32> {
        self.scale(run, line).offset(Self::PLANE)
    }

    fn load_weights<F: Format>(self, run: u32, line: u32) -> Run {
        Run {
            codes: self.codes(run, line).load_vector(0_u32),
            scale: self.scale(run, line).load(0_u32),
            min: if F::HAS_MIN { self.min_or_sum(run, line).load(0_u32) } else { 0.0 },
        }
    }

    fn load_activations<F: Format>(self, run: u32, line: u32) -> ActivationRun {
        let Run { codes, scale, min: sum } = self.load_weights::<F>(run, line);
        ActivationRun { codes, scale, sum }
    }
}
