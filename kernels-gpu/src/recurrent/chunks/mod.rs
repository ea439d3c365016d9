//! The gated delta net for a prompt: 16 tokens at a time, on tensor cores.
//!
//! In the [scan](super::scan), each token waits for the one before. But within a *chunk*, all that a token finds in the state is
//! the chunk's first state, faded, and the *news* that the tokens before it have added. So the idea is to *read and write the state
//! once for each chunk*, and to settle the rest among the tokens, with small triangular matrices of [`coefficients`]:
//!
//! ```text
//! errors  = values − faded state · keys                     rows × tokens
//! news    = errors · (a matrix of coefficients)             rows × tokens
//! outputs = faded state · queries + news · (another)        rows × tokens
//! state   = faded state + faded news · keys                 rows × columns
//! ```
//!
//! A warp keeps 16 rows of a state in its registers, from the first chunk to the last. Each result has the layout that the next
//! product needs of its A, so none leaves its lane. The warps of a block share the keys and the queries.

pub mod coefficients;
mod split;

use core::array::from_fn;

use simt::space::{Input, Output};
use simt::tensor::{Accumulator, AccumulatorTile, Position};
use simt::{Global, Shared, async_copy, fma, grid, kernel, shared_array, thread, warp};

use self::coefficients::Coefficients;
use self::split::{Split, multiply};
use super::Floats;
use super::operands::{Inputs, Shape, States};

/// The tokens of a chunk.
pub const CHUNK: u32 = 16;
/// The columns that a warp has registers for. Those that a state lacks are zeros.
pub const MOST_COLUMNS: u32 = 128;
/// The threads of a block.
pub const THREADS: u32 = 128;
/// The rows of a state that a block has.
pub const BLOCK_ROWS: u32 = THREADS / warp::SIZE * State::ROWS;

const FRAGMENTS: usize = MOST_COLUMNS as usize / 8;
type State = AccumulatorTile<FRAGMENTS>;
/// A number for each of a warp's rows and each token of a chunk.
type ByToken = AccumulatorTile<2>;

/// As [`scan`](super::scan::scan) with a `WIDTH` of 4, for one decay in each head and one snapshot. Launch a block for each
/// state along x, and for each [`BLOCK_ROWS`] along y, after the kernel that writes `all` the [`coefficients`].
#[kernel(tier = Sm80, max_threads = THREADS)]
pub fn delta_chunks(
    inputs: Inputs,
    states: States,
    all: Global<f32>,
    y: Floats<Output>,
    shape: Shape,
) {
    grid::allow_next();
    let (sequence, head) = shape.heads.divide(thread::block_idx_x());
    let first_row = thread::block_idx_y() * BLOCK_ROWS + warp::broadcast_warp_id() * State::ROWS;
    let (rows, memory) = (shape.rows.get(), shared_array::<f32, { 2 * Stage::FLOATS as usize }>());
    let stage = |chunk: u32| Stage(memory.offset(chunk % 2 * Stage::FLOATS));
    grid::wait_for_previous();

    stage(0).start_loading(&inputs, &shape, [sequence, 0, head]);
    let slot = states.slot_of(sequence);
    let mut state = State::new([[if slot.is_some() { 0.0 } else { f32::NAN }; 4]; FRAGMENTS]);
    if let Some(slot) = slot {
        for_own_pairs(&shape, first_row, |row, at| {
            let ours = states.before.at([slot, head, row, 0]).offset(Position::first_column());
            [state[at], state[Position { element: 1, ..at }]] =
                ours.load_vector(at.column_offset());
        });
    }
    for chunk in 0..shape.tokens.div_ceil(CHUNK) {
        let first_token = chunk * CHUNK;
        let exists = |row, token| first_row + row < rows && first_token + token < shape.tokens;
        let of_token = |token| [sequence, first_token + token, head, 0];
        let values = ByToken::from_fn(|row, token| match exists(row, token) {
            true => inputs.values.at(of_token(token)).load(first_row + row),
            false => 0.0,
        });
        let coefficients = Loaded::new(Coefficients::of(all, &shape, thread::block_idx_x(), chunk));
        async_copy::wait::<0>();
        // This also frees the other stage.
        thread::sync_threads();
        stage(chunk + 1).start_loading(&inputs, &shape, [sequence, first_token + CHUNK, head]);

        let outputs = advance(&mut state, stage(chunk), &values, &coefficients);
        outputs.for_each(|row, token, output| {
            if exists(row, token) {
                y.at(of_token(token)).store(first_row + row, shape.scale * output);
            }
        });
    }
    async_copy::wait::<0>();
    for_own_pairs(&shape, first_row, |row, at| {
        let of_head = states.after.at([0, sequence, head, 0]).offset(Position::first_column());
        of_head
            .offset(row as usize * shape.columns as usize)
            .store_vector(at.column_offset(), state.pair(at));
    });
}

/// Calls `visit` with the row and the position of each two neighbouring numbers that this lane has of a state.
#[inline(always)]
fn for_own_pairs(shape: &Shape, first_row: u32, mut visit: impl FnMut(u32, Position)) {
    for half in 0..2 {
        let row = first_row + Position::row_in_half(half);
        for fragment in 0..FRAGMENTS {
            let at = Position::of_pair(fragment, half);
            if row < shape.rows.get() && at.column() < shape.columns {
                visit(row, at);
            }
        }
    }
}

/// Takes the `state` from a chunk's start to its end, and returns the outputs.
#[inline(always)]
fn advance(state: &mut State, stage: Stage, values: &ByToken, coefficients: &Loaded) -> ByToken {
    /// The fragments of the state that are changed together.
    const AT_ONCE: usize = 8;
    let mut products = [[0.0; 4]; 4];
    for step in 0..FRAGMENTS {
        let columns = Split::new(state[step]);
        multiply(&mut products, |i| {
            (columns, stage.tokens([Stage::KEYS, Stage::QUERIES][i / 2], i % 2, step))
        });
    }
    let ([known, mut outputs], mut errors, mut news) =
        (side_by_side(products), ByToken::ZERO, ByToken::ZERO);
    for at in ByToken::positions() {
        let fading = coefficients.from_start[at.fragment][at.element];
        errors[at] = fma(-fading, known[at], values[at]);
        outputs[at] *= fading;
    }
    add_product(&errors, coefficients.news, &mut news);
    add_product(&news, coefficients.outputs, &mut outputs);

    let faded_news: [_; 2] =
        from_fn(|step| Split::new(from_fn(|i| news[step][i] * coefficients.to_end[step][i % 2])));
    for first in (0..FRAGMENTS).step_by(AT_ONCE) {
        // A tensor core cuts its sums short, where `fma` rounds them. In the state that would add up, chunk after chunk.
        let mut changes = [[0.0; 4]; AT_ONCE];
        for step in 0..2 {
            multiply(&mut changes, |i| (faded_news[step], stage.columns_of_keys(first + i, step)));
        }
        for i in 0..AT_ONCE {
            state[first + i] =
                from_fn(|j| fma(coefficients.whole_chunk, state[first + i][j], changes[i][j]));
        }
    }
    outputs
}

/// The two tiles that these fragments make.
#[inline(always)]
fn side_by_side([a, b, c, d]: [Accumulator; 4]) -> [ByToken; 2] {
    [ByToken::new([a, b]), ByToken::new([c, d])]
}

/// A matrix of coefficients as B operands: `[step][fragment]`.
type Square = [[[f32; 2]; 2]; 2];

/// `sums += a · squareᵀ`.
#[inline(always)]
fn add_product(a: &ByToken, square: Square, sums: &mut ByToken) {
    for step in 0..2 {
        multiply(sums.fragments_mut(), |fragment| {
            (Split::new(a[step]), Split::new(square[step][fragment]))
        });
    }
}

/// What a lane needs of a chunk's [`Coefficients`].
struct Loaded {
    news: Square,
    outputs: Square,
    from_start: [[f32; 2]; 2],
    to_end: [[f32; 2]; 2],
    /// What is left of the state at the chunk's end.
    whole_chunk: f32,
}

impl Loaded {
    #[inline(always)]
    fn new(Coefficients { news, outputs, from_start, to_end }: Coefficients<Input>) -> Self {
        let pair = |row: Global<f32>, eights: usize| {
            row.offset(Position::first_column()).load_vector(8 * eights)
        };
        let square = |matrix: Global<f32>| -> Square {
            from_fn(|step| {
                from_fn(|fragment| {
                    pair(matrix.offset(Position::row_in_half(fragment) * CHUNK), step)
                })
            })
        };
        Self {
            news: square(news),
            outputs: square(outputs),
            from_start: from_fn(|fragment| pair(from_start, fragment)),
            to_end: from_fn(|fragment| pair(to_end, fragment)),
            whole_chunk: from_start.load(CHUNK - 1),
        }
    }
}

/// The keys of a chunk in shared memory, and then its queries.
#[derive(Clone, Copy)]
struct Stage(Shared<f32>);

impl Stage {
    /// The eight to spare put the rows of a fragment on different banks.
    const PITCH: u32 = MOST_COLUMNS + 8;
    const KEYS: u32 = 0;
    const QUERIES: u32 = CHUNK * Self::PITCH;
    const FLOATS: u32 = 2 * CHUNK * Self::PITCH;

    /// A warp copies a token at a time. Past the last token or column there are zeros.
    #[inline(always)]
    fn start_loading(
        self,
        inputs: &Inputs,
        shape: &Shape,
        [sequence, first_token, head]: [u32; 3],
    ) {
        const { assert!(MOST_COLUMNS == 4 * warp::SIZE, "each lane copies four columns") };
        const WARPS: u32 = THREADS / warp::SIZE;
        let column = 4 * warp::lane_id();
        for turn in 0..CHUNK / WARPS {
            let token = turn * WARPS + warp::warp_id();
            let place = shape.place_of_key::<true>(sequence, first_token + token, head);
            for &(which, source) in &[(Self::KEYS, inputs.keys), (Self::QUERIES, inputs.queries)] {
                let target = self.0.offset(which + token * Self::PITCH + column);
                if first_token + token < shape.tokens && column < shape.columns {
                    async_copy::start(target, source.at(place).offset(column));
                } else {
                    target.store_vector(0_u32, [0.0; 4]);
                }
            }
        }
        async_copy::commit();
    }

    /// A B whose rows are a `fragment` of tokens, and whose K is a `step` of columns.
    #[inline]
    fn tokens(self, which: u32, fragment: usize, step: usize) -> Split<2> {
        let row =
            self.0.offset(Position::row_in_half(fragment) * Self::PITCH + Position::first_column());
        Split::new(row.offset(which).load_vector(8 * step))
    }

    /// A B whose rows are a `fragment` of columns, and whose K is a `step` of tokens.
    #[inline]
    fn columns_of_keys(self, fragment: usize, step: usize) -> Split<2> {
        let ours = self.0.offset(Position::first_column() * Self::PITCH + Position::row_in_half(0));
        Split::new(from_fn(|i| ours.load((8 * step + i) * Self::PITCH as usize + 8 * fragment)))
    }
}
