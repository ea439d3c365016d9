//! The prologue, which brings a block's queries into shared memory as f16s, with the keys and values of any
//! [new tokens](super::new_tokens). A warp takes one head at a time, and a lane a few of its pairs.

use core::array::from_fn;

use compat::f16;
use simt::tensor::{Fragment, FragmentA};
use simt::{Shared, approx, f32_to_f16, fma, thread, warp};

use super::new_tokens::{MOST, NO_ROW, NewTokens};
use crate::attention::Problem;
use crate::attention::queries::divisor_for;
use crate::attention::rows::{BlockRows, M_TILE};
use crate::rotation::{rotation, turn};

/// The pairs that a lane has of a head of `size`.
pub const fn lane_pairs(size: u32) -> usize {
    size.div_ceil(2 * warp::SIZE) as usize
}

/// The f16s from one head to the next. The 8 to spare put neighbours on different banks.
const fn pitch(size: u32) -> u32 {
    size + 8
}

/// The divisors of the queries, a cosine and a sine for each pair of each new token, and the heads.
pub const fn shared_bytes(size: u32, new_tokens: u32) -> u32 {
    let (floats, heads) = (M_TILE + new_tokens * size, M_TILE + 2 * new_tokens);
    floats * size_of::<f32>() as u32 + heads * pitch(size) * size_of::<f16>() as u32
}

/// A block's heads. They are numbered: its queries, then the new keys, and then the new values.
#[derive(Clone, Copy)]
pub struct Heads<'a, const D: u32, const LANE_PAIRS: usize> {
    problem: &'a Problem,
    new: &'a NewTokens,
    block: BlockRows,
    divisors: Shared<f32>,
    rotations: Shared<f32>,
    narrowed: Shared<f16>,
    /// That of the first pair whose rotation this thread works out.
    own_frequency: f64,
}

/// A lane's part of a head, as it comes from memory.
#[derive(Clone, Copy)]
pub struct Loaded<const LANE_PAIRS: usize> {
    values: [[f32; 2]; LANE_PAIRS],
    gains: [[f32; 2]; LANE_PAIRS],
}

impl<'a, const D: u32, const LANE_PAIRS: usize> Heads<'a, D, LANE_PAIRS> {
    /// In [`shared_bytes`] of `memory`. This reads nothing, so the previous kernel may still be running.
    #[inline(always)]
    pub fn new(problem: &'a Problem, new: &'a NewTokens, block: BlockRows, memory: Shared<u8>) -> Self {
        let divisors = memory.cast::<f32>();
        let rotations = divisors.offset(M_TILE);
        let narrowed = rotations.offset(new.count * D).cast();
        let (token, pair) = Self::angle(Self::first_angle());
        let is_needed = token < new.count && pair < new.rope.pairs;
        if is_needed && new.rope.factors.address() != 0 {
            new.rope.factors.prefetch(pair);
        }
        let own_frequency = if is_needed { new.rope.frequencies.of(pair) } else { 0.0 };
        Self { problem, new, block, divisors, rotations, narrowed, own_frequency }
    }

    /// The last warps take the first angles, since they are the least likely to have a head.
    fn first_angle() -> u32 {
        thread::block_dim_x() - 1 - thread::thread_idx_x()
    }

    /// The token and the pair that an angle is for.
    fn angle(number: u32) -> (u32, u32) {
        (number / (D / 2), number % (D / 2))
    }

    fn count(&self) -> u32 {
        self.block.count + 2 * self.new.count
    }

    /// Whether a head past the queries is a key (0) or a value (1), and its token.
    fn find_new(&self, head: u32) -> (u32, u32) {
        let number = head - self.block.count;
        if number < self.new.count { (0, number) } else { (1, number - self.new.count) }
    }

    /// Whether this lane has an `i`th pair, and its number.
    fn own_pair(i: usize) -> Option<u32> {
        let pair = i as u32 * warp::SIZE + warp::lane_id();
        (D.is_multiple_of(2 * warp::SIZE) || pair < D / 2).then_some(pair)
    }

    /// Starts the loads of this lane's part of a `head`, which may be past the last.
    #[inline(always)]
    pub fn load(&self, head: u32) -> Loaded<LANE_PAIRS> {
        let own = |load: &dyn Fn(u32) -> f32| -> [[f32; 2]; LANE_PAIRS] {
            from_fn(|i| Self::own_pair(i).map_or([0.0; 2], |pair| self.new.rope.columns(pair).map(load)))
        };
        let (mut loaded, norm) = (Loaded { values: [[0.0; 2]; _], gains: [[0.0; 2]; _] }, self.new.norm);
        if head < self.block.count {
            let query = self.block.query(head);
            loaded.values = own(&|column| self.problem.q.load(query, column));
        } else if head < self.count() {
            let (which, token) = self.find_new(head);
            let row = self.new.part(which).rows.row(0, self.block.kv_head, token);
            loaded.values = own(&|column| row.load(column));
        }
        if norm.query_gains.address() != 0 {
            let gains = if head < self.block.count { norm.query_gains } else { norm.key_gains };
            loaded.gains = own(&|column| gains.load(column));
        }
        loaded
    }

    /// The block prepares them all, given each warp's `first` and the [rows](NewTokens::own_row) of the new tokens.
    #[inline(always)]
    pub fn prepare(&self, first: Loaded<LANE_PAIRS>, new_rows: u32) {
        if self.new.rope.pairs > 0 {
            self.work_out_rotations();
            thread::sync_threads();
        }
        let (mut head, mut next) = (warp::broadcast_warp_id(), first);
        while head < self.count() {
            let (loaded, after) = (next, head + thread::block_dim_x() / warp::SIZE);
            if after < self.count() {
                next = self.load(after);
            }
            self.prepare_one(head, loaded, new_rows);
            head = after;
        }
        thread::sync_threads();
    }

    fn work_out_rotations(&self) {
        let (rope, mut number) = (self.new.rope, Self::first_angle());
        while number < self.new.count * D / 2 {
            let (token, pair) = Self::angle(number);
            if pair < rope.pairs {
                let position = rope.positions.load(token);
                let is_own = pair == Self::angle(Self::first_angle()).1;
                let mut frequency = if is_own { self.own_frequency } else { rope.frequencies.of(pair) };
                if rope.factors.address() != 0 {
                    frequency /= f64::from(rope.factors.load(pair));
                }
                self.rotations.store_vector(2 * number, rotation(frequency, position, rope.magnitude));
            }
            number += thread::block_dim_x();
        }
    }

    #[inline(always)]
    fn prepare_one(&self, head: u32, Loaded { mut values, gains }: Loaded<LANE_PAIRS>, new_rows: u32) {
        let (is_query, query) = (head < self.block.count, self.block.query(head));
        let (which, token) =
            if is_query { (0, query.batch * self.problem.tokens + query.token) } else { self.find_new(head) };
        let is_value = which == 1;
        if !is_value && self.new.norm.query_gains.address() != 0 {
            let [unit, factor] = normalizers::<D, LANE_PAIRS>(values, self.new.norm.root_of_epsilon);
            values = from_fn(|i| from_fn(|j| values[i][j] * unit * factor * gains[i][j]));
        }
        for i in 0..LANE_PAIRS {
            if let Some(pair) = Self::own_pair(i).filter(|&pair| !is_value && pair < self.new.rope.pairs) {
                values[i] = turn(values[i], self.rotations.load_vector(token * D + 2 * pair));
            }
        }

        let mut factor = 1.0;
        if is_query {
            let divisor = divisor_for(largest(values) * self.problem.scale.abs());
            factor = self.problem.scale * approx::reciprocal(divisor);
            if warp::lane_id() == 0 {
                self.divisors.store(head, divisor);
            }
        }
        let row_to_write = if is_query { NO_ROW } else { self.row_to_write(which, token, new_rows) };
        let in_the_table = self.new.part(which).table.row(0, self.block.kv_head, row_to_write);
        for i in 0..LANE_PAIRS {
            let Some(pair) = Self::own_pair(i) else { continue };
            for j in 0..2 {
                let (column, value) = (self.new.rope.columns(pair)[j], f32_to_f16(values[i][j] * factor));
                self.narrowed.store(head * pitch(D) + column, value);
                if row_to_write != NO_ROW {
                    in_the_table.store(column, value);
                }
            }
        }
    }

    /// The table's row for a key or a value, if this block is the one to write it. Of tokens that name one row, the last
    /// wins.
    fn row_to_write(&self, which: u32, token: u32, new_rows: u32) -> u32 {
        let row = warp::shuffle(new_rows, which * MOST + token);
        let is_later = warp::lane_id() / MOST == which && warp::lane_id() % MOST > token;
        let is_named_later = warp::any(is_later && new_rows == row);
        // The first blocks along x have one head of the cache each.
        let is_writer = thread::block_idx_y() == 0 && thread::block_idx_x() < self.problem.kv_heads;
        if is_writer && !is_named_later { row } else { NO_ROW }
    }

    /// What the query in `row` of the M tile was divided by.
    pub fn divisor(&self, row: u32) -> f32 {
        self.divisors.load(row.min(self.block.count - 1))
    }

    /// Columns `16·step..16·step + 16` of the M tile.
    pub fn queries(&self, step: usize) -> FragmentA<f16> {
        let (row, half) = ((warp::lane_id() % M_TILE).min(self.block.count - 1), warp::lane_id() / M_TILE);
        Fragment::new(warp::load_matrices(self.narrowed.offset(row * pitch(D) + 8 * half).offset(16 * step)))
    }

    /// The key (0) or the value (1) of a new token.
    pub fn new_row(&self, which: u32, token: u32) -> Shared<f16> {
        self.narrowed.offset((self.block.count + which * self.new.count + token) * pitch(D))
    }
}

/// The largest magnitude in a head.
fn largest<const LANE_PAIRS: usize>(values: [[f32; 2]; LANE_PAIRS]) -> f32 {
    let own = values.as_flattened().iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
    warp::reduce::<{ warp::SIZE }, _>(own, f32::max)
}

/// The two factors of a head's RMSNorm. The first brings its squares into the range of an f32.
fn normalizers<const D: u32, const LANE_PAIRS: usize>(
    values: [[f32; 2]; LANE_PAIRS],
    root_of_epsilon: f32,
) -> [f32; 2] {
    let unit = approx::reciprocal(largest(values).max(root_of_epsilon).max(1e-30).min(1e30));
    let square = |value: f32| (value * unit) * (value * unit);
    let squares = warp::sum(values.as_flattened().iter().copied().map(square).sum::<f32>());
    [unit, approx::rsqrt(fma(squares, 1.0 / D as f32, square(root_of_epsilon)))]
}
