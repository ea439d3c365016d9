//! All that a chunk's tokens have to do with one another. None of it depends on the state, so every chunk of every head is
//! worked out at the same time, by a warp of its own.

use core::array::from_fn;

use simt::approx::exp;
use simt::space::Space;
use simt::tensor::{AccumulatorTile, Position};
use simt::{GlobalMut, Shared, View, fma, grid, kernel, shared_array, thread, warp};

use super::split::{Split, multiply};
use super::{CHUNK, MOST_COLUMNS, side_by_side};
use crate::recurrent::operands::{Inputs, Shape};

const SQUARE: u32 = CHUNK * CHUNK;
/// The f32s of one chunk of one head.
pub const FLOATS: u32 = 2 * SQUARE + 2 * CHUNK;

/// Those f32s. In the two matrices, row `t` has zeros after column `t`.
#[derive(Clone, Copy)]
pub(super) struct Coefficients<S> {
    /// `[t][s]`: how much of the error of token `s` is in the news of token `t`.
    pub news: View<f32, S>,
    /// `[t][s]`: how much of the news of token `s` is in the output of token `t`.
    pub outputs: View<f32, S>,
    /// What is left of the chunk's first state at each token.
    pub from_start: View<f32, S>,
    /// What is left of each token's news at the chunk's end.
    pub to_end: View<f32, S>,
}

impl<S: Space> Coefficients<S> {
    /// Those of a `chunk` of the state with this number, among `all`.
    #[inline]
    pub fn of(all: View<f32, S>, shape: &Shape, state: u32, chunk: u32) -> Self {
        let number = state as usize * shape.tokens.div_ceil(CHUNK) as usize + chunk as usize;
        let news = all.offset(number * FLOATS as usize);
        let [outputs, from_start, to_end] =
            [SQUARE, 2 * SQUARE, 2 * SQUARE + CHUNK].map(|floats| news.offset(floats));
        Self { news, outputs, from_start, to_end }
    }
}

/// Launch a warp for each chunk of each state. The keys and the queries must be aligned to pairs.
#[kernel(tier = Sm80, max_threads = warp::SIZE)]
pub fn chunk_coefficients(inputs: Inputs, all: GlobalMut<f32>, shape: Shape) {
    grid::allow_next();
    let chunks = shape.tokens.div_ceil(CHUNK);
    let (state, chunk) = (thread::block_idx_x() / chunks, thread::block_idx_x() % chunks);
    let ((sequence, head), first_token) = (shape.heads.divide(state), chunk * CHUNK);
    let ours = Coefficients::of(all, &shape, state, chunk);
    let fadings = shared_array::<f32, { SQUARE as usize }>();
    let overlaps = shared_array::<f32, { SQUARE as usize }>();
    // Each of the first lanes speaks for a token, and has its column of both matrices.
    let (own, has_a_token) = (warp::lane_id() % CHUNK, warp::lane_id() < CHUNK);
    grid::wait_for_previous();

    // A token past the last changes nothing.
    let (mut fading, mut strength) = (1.0, 0.0);
    if first_token + own < shape.tokens {
        let gates = inputs.load_gates([sequence, first_token + own, head, 0]);
        let pace;
        (strength, pace) = inputs.strength_and_pace::<true>(gates);
        fading = exp(gates.first_decay * pace);
    }
    let [with_keys, with_queries] = dot_products(&inputs, &shape, [sequence, first_token, head]);

    // The fadings are multiplied one by one. A quotient of two long products could be 0 / 0.
    let (mut since_own, mut from_start) = (1.0, 1.0);
    for token in 0..CHUNK {
        let of_token = warp::shuffle(fading, token);
        if token > own {
            since_own *= of_token;
        } else {
            from_start *= of_token;
        }
        if has_a_token {
            fadings.store(token * CHUNK + own, since_own);
        }
    }
    warp::sync_warp();
    for at in AccumulatorTile::<2>::positions() {
        let (place, is_seen) = (at.row() * CHUNK + at.column(), at.column() <= at.row());
        let faded = |product: f32| if is_seen { product * fadings.load(place) } else { 0.0 };
        overlaps.store(place, faded(with_keys[at]));
        ours.outputs.store(place, faded(with_queries[at]));
    }
    warp::sync_warp();

    let column = solve(overlaps, strength, own);
    if has_a_token {
        for token in 0..CHUNK {
            ours.news.store(token * CHUNK + own, column[token as usize]);
        }
        ours.from_start.store(own, from_start);
        ours.to_end.store(own, since_own);
    }
}

/// `[t][s]`: the key, and then the query, of token `t` times the key of token `s`.
#[inline(always)]
fn dot_products(
    inputs: &Inputs,
    shape: &Shape,
    [sequence, first_token, head]: [u32; 3],
) -> [AccumulatorTile<2>; 2] {
    let mut products = [[0.0; 4]; 4];
    for step in 0..MOST_COLUMNS / 8 {
        let column = 8 * step + Position::first_column();
        let [keys, queries] = [inputs.keys, inputs.queries].map(|operand| -> [[f32; 2]; 2] {
            from_fn(|half| {
                let token = first_token + Position::row_in_half(half);
                let row = operand.at(shape.place_of_key::<true>(sequence, token, head));
                let exists = token < shape.tokens && column < shape.columns;
                if exists { row.load_vector(column) } else { [0.0; 2] }
            })
        });
        // What a lane has of a half of A is also its share of a B with the same rows.
        let operands = [keys, queries].map(|[[a, b], [c, d]]| Split::new([a, b, c, d]));
        multiply(&mut products, |i| (operands[i / 2], Split::new(keys[i % 2])));
    }
    side_by_side(products)
}

/// The news of each token, if token `own` had an error of 1 and the others none. That is forward substitution: each token
/// corrects what the news before it have left under its key.
#[inline(always)]
fn solve(overlaps: Shared<f32>, strength: f32, own: u32) -> [f32; CHUNK as usize] {
    let mut news = [0.0; CHUNK as usize];
    for token in 0..CHUNK {
        let overlaps: [f32; CHUNK as usize] = overlaps.load_vector(token * CHUNK);
        let mut error = if token == own { 1.0 } else { 0.0 };
        for earlier in 0..token as usize {
            error = fma(-overlaps[earlier], news[earlier], error);
        }
        news[token as usize] = warp::shuffle(strength, token) * error;
    }
    news
}
