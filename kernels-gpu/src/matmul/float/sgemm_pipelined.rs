//! f32 matmul that *never stops multiplying*: it loads 16 bytes at a time, and a step ahead.
//!
//! The tiles are those of the rung before. But shared memory holds two steps, so the next one is on
//! its way from global memory while this one is multiplied, and one barrier a step is enough. And a
//! step is stored transposed, `[column][line]`, where a *line* is a token or a row. So one load brings a
//! *quad* of four lines.
//!
//! ```text
//!                rows 0..64   rows 64..128      A warp's lanes are 4 by 8. Lane (a, b) owns
//! tokens  0..32    warp 0       warp 1            tokens 4a..4a + 4, and the quad 16 further on
//! tokens 32..64    warp 2       warp 3            rows   4b..4b + 4, and the quad 32 further on
//!     ...                                       so a warp reads neighbouring quads: no bank conflicts.
//! ```

use core::array::from_fn;

use simt::{Shared, fma, kernel, shared_array, thread, warp};

use crate::formats::{Matrix, MatrixMut};
use crate::matmul::schedule::square::tile_corner;

/// The tokens and the rows of a block's tile.
pub const TILE: u32 = 128;
/// The threads of a block.
pub const THREADS: u32 = 256;
/// The tokens and the rows of a thread's tile.
const OWN: usize = 8;
/// The columns that are multiplied between two barriers.
const STEP: u32 = 16;
/// The f32s in 16 bytes.
const QUAD: usize = 4;
const TOKEN_LANES: u32 = 4;
const ROW_LANES: u32 = 8;

/// A spare quad after each column puts the two threads that copy a line 16 banks apart.
const PITCH: u32 = TILE + QUAD as u32;
/// The values of one step of one operand in shared memory.
const BUFFER: u32 = STEP * PITCH;

// ANCHOR: kernel
/// Launch a block for each tile.
// With two blocks on a multiprocessor, one multiplies while the other is at its barrier.
#[kernel(max_threads = THREADS, min_blocks = 2)]
pub fn sgemm_pipelined(x: Matrix<f32>, w: Matrix<f32>, y: MatrixMut<f32>) {
    let x_buffers = shared_array::<f32, { 2 * BUFFER as usize }>();
    let w_buffers = shared_array::<f32, { 2 * BUFFER as usize }>();
    let (first_token, first_row) = tile_corner(x.rows, TILE);
    let (own_token, own_row) = first_own_output();

    let copiers = [Copier::new(x, first_token, x_buffers), Copier::new(w, first_row, w_buffers)];
    // Deciding once for a whole step keeps all checks of single values out of the usual path.
    let vector_columns = if x.is_aligned() && w.is_aligned() { x.columns } else { 0 };
    let fetch = |column: u32| {
        if column + STEP <= vector_columns {
            copiers.map(|copier| copier.fetch_vectors(column))
        } else {
            copiers.map(|copier| copier.fetch_with_checks(column))
        }
    };
    let publish = |buffer: u32, fetched: [Quads; 2]| {
        copiers[0].store(buffer, fetched[0]);
        copiers[1].store(buffer, fetched[1]);
        thread::sync_threads();
    };

    let mut sums = [[0.0; OWN]; OWN];
    let mut buffer = 0;
    publish(buffer, fetch(0));
    for first_column in (0..x.columns).step_by(STEP as usize) {
        // Nothing waits for these loads until `publish` uses them. After the last step they are zeros.
        let next = fetch(first_column + STEP);
        let (tokens, rows) =
            (x_buffers.offset(buffer + own_token), w_buffers.offset(buffer + own_row));
        for column in 0..STEP {
            let activations = load_own::<TOKEN_LANES>(tokens, column);
            let weights = load_own::<ROW_LANES>(rows, column);
            sums = from_fn(|t| from_fn(|r| fma(activations[t], weights[r], sums[t][r])));
        }
        // The other buffer is free: every thread had finished with it by the last barrier.
        buffer = BUFFER - buffer;
        publish(buffer, next);
    }

    for t in 0..OWN {
        let token = first_token + own_token + own_line::<TOKEN_LANES>(t);
        // With no way out here, the assembler works out all 64 addresses first, and spills.
        if token >= x.rows {
            return;
        }
        for r in 0..OWN {
            y.store(token, first_row + own_row + own_line::<ROW_LANES>(r), sums[t][r]);
        }
    }
}
// ANCHOR_END: kernel

/// The first token and the first row of the tile whose product this thread adds up.
fn first_own_output() -> (u32, u32) {
    let (warp, lane) = (thread::thread_idx_x() / warp::SIZE, thread::thread_idx_x() % warp::SIZE);
    // Shared memory serves a 16-byte load in half the time if lanes 1 or 2 apart read the same
    // address. So lanes 1 apart share their rows, and lanes 2 apart their tokens.
    let (token_lane, row_lane) = (lane % 2 + lane / 16 * 2, lane / 2 % ROW_LANES);
    (
        warp / 2 * TOKEN_LANES * OWN as u32 + token_lane * QUAD as u32,
        warp % 2 * ROW_LANES * OWN as u32 + row_lane * QUAD as u32,
    )
}

/// How far a thread's `i`th line is from its first, along a side that `LANES` lanes share.
fn own_line<const LANES: u32>(i: usize) -> u32 {
    (i / QUAD * QUAD) as u32 * LANES + (i % QUAD) as u32
}

/// One column of this thread's lines, the first of which is at `lines`.
fn load_own<const LANES: u32>(lines: Shared<f32>, column: u32) -> [f32; OWN] {
    let quads: [[f32; QUAD]; OWN / QUAD] =
        from_fn(|quad| lines.load_vector(column * PITCH + own_line::<LANES>(quad * QUAD)));
    from_fn(|i| quads[i / QUAD][i % QUAD])
}

/// The threads that copy one line, taking its quads in turn.
const LINE_THREADS: u32 = THREADS / TILE;

/// What a thread copies of one step of one operand.
type Quads = [[f32; QUAD]; (STEP / LINE_THREADS) as usize / QUAD];

/// A thread's part in bringing one operand into shared memory.
#[derive(Clone, Copy)]
struct Copier {
    operand: Matrix<f32>,
    /// The token or the row that it copies.
    line: u32,
    /// Where in a step its first quad starts.
    own_column: u32,
    destination: Shared<f32>,
}

impl Copier {
    fn new(operand: Matrix<f32>, first_line: u32, buffers: Shared<f32>) -> Self {
        let line = thread::thread_idx_x() / LINE_THREADS;
        let own_column = thread::thread_idx_x() % LINE_THREADS * QUAD as u32;
        let destination = buffers.offset(own_column * PITCH + line);
        Self { operand, line: first_line + line, own_column, destination }
    }

    /// How many columns value `i` of a `quad` is from the thread's first.
    fn distance(quad: usize, i: usize) -> u32 {
        (quad * QUAD) as u32 * LINE_THREADS + i as u32
    }

    /// For a step that is whole and aligned.
    fn fetch_vectors(self, first_column: u32) -> Quads {
        let first = self.operand.row(self.line).offset(first_column + self.own_column);
        from_fn(|quad| first.load_vector(Self::distance(quad, 0)))
    }

    /// For any step.
    fn fetch_with_checks(self, first_column: u32) -> Quads {
        let column = first_column + self.own_column;
        from_fn(|quad| {
            from_fn(|i| self.operand.load_or_zero(self.line, column + Self::distance(quad, i)))
        })
    }

    fn store(self, buffer: u32, quads: Quads) {
        for quad in 0..quads.len() {
            for i in 0..QUAD {
                let distance = Self::distance(quad, i);
                self.destination.offset(buffer).store(distance * PITCH, quads[quad][i]);
            }
        }
    }
}
