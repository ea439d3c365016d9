//! The gated delta net and Mamba's selective scan, token by token.
//!
//! Each head has a matrix as its state, with a row for each number of its values and a column for each of its keys. For each
//! token, the state fades, takes in the value under the token's key, and is read with its query:
//!
//! | | The state `s` of a row is multiplied by | and then gets this times the key | Its output is `s · query` times |
//! |---|---|---|---|
//! | delta net | `exp(decay)` | `strength · (value − s · key)` | `1 / √size` |
//! | selective scan | `exp(decay · softplus(strength))` | `softplus(strength) · value` | 1 |
//!
//! No row needs another, so the idea is to *keep each row in the registers of a few lanes*, 16 numbers in each, from the first
//! token to the last. They meet only in the shuffles of the dot products. Decays are applied one at a time, so
//! there is no product of them to overflow or vanish.
//!
//! ```text
//! a row of 128    |l0..|l1..| .. |l7..|l0..|l1..| ..      each lane has four vectors of four
//! ```

use core::array::from_fn;

use simt::approx::exp;
use simt::space::Output;
use simt::{Global, GlobalMut, fma, grid, kernel, thread, warp};

use super::Floats;
use super::operands::{Gates, Inputs, Shape, States};

/// The threads of a block.
pub const THREADS: u32 = 128;
/// The numbers of a row that one lane has.
pub const LANE_VALUES: usize = 16;

type Values = [f32; LANE_VALUES];

/// The columns of a row that this lane has, in vectors of `WIDTH`.
#[derive(Clone, Copy)]
struct Columns<const WIDTH: usize> {
    lane: u32,
    lane_bits: u32,
    count: u32,
}

impl<const WIDTH: usize> Columns<WIDTH> {
    /// The first column of each of its vectors that exists, with the place of that among its values.
    #[inline]
    fn for_each(self, mut visit: impl FnMut(usize, u32)) {
        for vector in 0..LANE_VALUES / WIDTH {
            let column = (((vector as u32) << self.lane_bits) + self.lane) * WIDTH as u32;
            if column < self.count {
                visit(vector * WIDTH, column);
            }
        }
    }

    /// Past the end of the `row` they are zeros.
    #[inline]
    #[track_caller]
    fn load(self, row: Global<f32>) -> Values {
        let mut values = [0.0; LANE_VALUES];
        self.for_each(|i, column| {
            values[i..i + WIDTH].copy_from_slice(&row.load_vector::<WIDTH>(column))
        });
        values
    }

    #[inline]
    #[track_caller]
    fn store(self, row: GlobalMut<f32>, values: Values) {
        self.for_each(|i, column| row.store_vector::<WIDTH>(column, from_fn(|j| values[i + j])));
    }

    /// The dot product of two whole rows, in each of their lanes.
    #[inline]
    fn dot(self, a: Values, b: Values) -> f32 {
        // Four short chains of additions don't wait for one another.
        let part = |first: usize| (first..first + 4).fold(0.0, |sum, i| fma(a[i], b[i], sum));
        let mut sum = (part(0) + part(4)) + (part(8) + part(12));
        for bit in 0..warp::SIZE.ilog2() {
            if bit < self.lane_bits {
                sum += warp::shuffle_xor(sum, 1 << bit);
            }
        }
        sum
    }
}

/// What a lane has loaded of one token.
#[derive(Clone, Copy)]
struct Token {
    query: Values,
    key: Values,
    value: f32,
    gates: Gates,
}

/// `y` has the shape of the values. With a `WIDTH` of 4, all rows as long as the state's must be whole, aligned vectors.
/// Launch the lanes of all rows.
#[kernel(max_threads = THREADS, IS_DELTA_NET in [false, true], WIDTH in [1, 4])]
pub fn scan<const IS_DELTA_NET: bool, const WIDTH: usize>(
    inputs: Inputs,
    states: States,
    y: Floats<Output>,
    shape: Shape,
) {
    grid::allow_next();
    let Shape { tokens, lane_bits, .. } = shape;
    let lane = thread::thread_idx_x() & ((1 << lane_bits) - 1);
    let columns = Columns::<WIDTH> { lane, lane_bits, count: shape.columns };
    // Lanes past the end still take part in shuffles, so they get the tokens of the last row.
    let number = (thread::index_1d() >> lane_bits) as u32;
    let (exists, (state_number, row)) =
        (number < shape.all_rows, shape.rows.divide(number.min(shape.all_rows - 1)));
    let (sequence, head) = shape.heads.divide(state_number);
    let load = |token: u32| {
        let (of_keys, of_head) =
            (shape.place_of_key::<IS_DELTA_NET>(sequence, token, head), [sequence, token, head, 0]);
        Token {
            query: columns.load(inputs.queries.at(of_keys)),
            key: columns.load(inputs.keys.at(of_keys)),
            value: inputs.values.at(of_head).load(row),
            gates: inputs.load_gates(of_head),
        }
    };
    grid::wait_for_previous();

    let mut next = load(0);
    let mut state = match states.slot_of(sequence).filter(|_| exists) {
        Some(slot) => columns.load(states.before.at([slot, head, row, 0])),
        None => [f32::NAN; LANE_VALUES],
    };
    for token in 0..tokens {
        // The next token's loads travel while this one is worked on.
        let Token { query, key, value, gates } = next;
        next = load((token + 1).min(tokens - 1));

        let (strength, pace) = inputs.strength_and_pace::<IS_DELTA_NET>(gates);
        let fading = if inputs.decays.strides[3] == 0 {
            [exp(gates.first_decay * pace); LANE_VALUES]
        } else {
            columns
                .load(inputs.decays.at([sequence, token, head, 0]))
                .map(|decay| exp(decay * pace))
        };
        state = from_fn(|i| state[i] * fading[i]);
        let known_already = if IS_DELTA_NET { columns.dot(state, key) } else { 0.0 };
        let news = strength * (value - known_already);
        state = from_fn(|i| fma(news, key[i], state[i]));

        let output = shape.scale * columns.dot(state, query);
        if exists && lane == 0 {
            y.at([sequence, token, head, 0]).store(row, output);
        }
        let snapshot = tokens - 1 - token;
        if exists && snapshot < states.snapshots {
            let of_head = states.after.at([snapshot, sequence, head, 0]);
            columns.store(of_head.offset(row as usize * shape.columns as usize), state);
        }
    }
}
