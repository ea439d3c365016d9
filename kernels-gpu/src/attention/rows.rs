//! The queries of a block, as rows of a tensor core's matrices.
//!
//! All heads that share a head of the cache go into the same matrix, so that they share each load too.
//! With four of them, the rows are:
//!
//! ```text
//! row     0  1  2  3  4  5  6  7  8 …
//! token   0  0  0  0  1  1  1  1  2
//! head    0  1  2  3  0  1  2  3  0
//! ```
//!
//! Sixteen rows are a *band*, the height of one `mma`.

use core::array::from_fn;

use compat::f16;
use simt::tensor::{Accumulator, Element};
use simt::{approx, fma, thread, warp};

use super::softmax::Total;
use super::tile::{Scores, Tile};
use super::{Problem, Query};
use crate::formats::Float;

/// The rows in a band.
pub const BAND: u32 = 16;

/// A lane's words of a band of queries, for each 16 columns of the largest head.
pub type QueryWords = [[u32; 4]; 16];

/// The rows of one block.
#[derive(Clone, Copy)]
pub struct BlockRows {
    /// Their sequence.
    pub batch: u32,
    /// Their head of the cache.
    pub kv_head: u32,
    /// How many there are. Only the last block of a head can have fewer than its height.
    pub count: u32,
    first: u32,
    group: u32,
}

impl BlockRows {
    /// How many blocks of `height` rows it takes along x.
    pub fn blocks(problem: &Problem, height: u32) -> u32 {
        (problem.tokens * problem.group()).div_ceil(height) * problem.kv_heads * problem.batches
    }

    /// Those of this block. Late tokens see the most keys, so their blocks start first.
    pub fn new(problem: &Problem, height: u32) -> Self {
        let (index, group) = (thread::block_idx_x(), problem.group());
        let (rows, rest) = (problem.tokens * group, index / problem.kv_heads);
        let first = (rows.div_ceil(height) - 1 - rest / problem.batches) * height;
        let (batch, kv_head) = (rest % problem.batches, index % problem.kv_heads);
        Self { batch, kv_head, count: height.min(rows - first), first, group }
    }

    /// The query in `row`. Rows past the last repeat it, which spares all but the store a check.
    pub fn query(&self, row: u32) -> Query {
        let row = self.first + row.min(self.count - 1);
        let head = self.kv_head * self.group + row % self.group;
        Query { batch: self.batch, head, token: row / self.group }
    }

    /// The least and the greatest [`end`](Problem::end) of its rows.
    pub fn ends(&self, problem: &Problem) -> [u32; 2] {
        let (mut least, mut greatest) = (u32::MAX, 0);
        let mut token = self.query(0).token + warp::lane_id();
        while token <= self.query(self.count - 1).token {
            let end = problem.end(self.batch, token);
            (least, greatest) = (least.min(end), greatest.max(end));
            token += warp::SIZE;
        }
        let ends =
            [warp::reduce::<32, _>(least, u32::min), warp::reduce::<32, _>(greatest, u32::max)];
        // A broadcast proves to the compiler that all lanes agree, and so that the walk can't diverge.
        ends.map(|end| warp::shuffle(end, 0))
    }
}

/// The one or two bands of a warp.
///
/// What only edges and masks need would take too many registers for each row that a lane has a part
/// of. So each lane looks after one row, and the others ask it with a shuffle.
#[derive(Clone, Copy)]
pub struct WarpRows<const BANDS: usize> {
    /// Those of the whole block.
    pub block: BlockRows,
    /// The row that this lane looks after.
    pub own: Query,
    /// Its [`end`](Problem::end), or −1 if it is only a repeat.
    end: i32,
    /// What the query was divided by to fit f16s, and whether that is not 1 for some row.
    unit: f32,
    has_units: bool,
}

impl<const BANDS: usize> WarpRows<BANDS> {
    /// How many there are.
    pub const COUNT: u32 = BANDS as u32 * BAND;

    /// The rows of `block` from `first` on.
    pub fn new(problem: &Problem, block: BlockRows, first: u32) -> Self {
        let row = first + warp::lane_id() % Self::COUNT;
        let own = block.query(row);
        let end = if row < block.count { problem.end(own.batch, own.token) as i32 } else { -1 };
        Self { block, own, end, unit: 1.0, has_units: false }
    }

    /// Which of the warp's rows is this lane's upper (0) or lower (1) `row` of a band. The lane with
    /// that number looks after it.
    fn keeper(band: usize, row: usize) -> u32 {
        band as u32 * BAND + 8 * row as u32 + warp::lane_id() / 4
    }

    /// The query that lane `keeper` looks after.
    fn query_of(&self, keeper: u32) -> Query {
        let [head, token] = [self.own.head, self.own.token].map(|own| warp::shuffle(own, keeper));
        Query { head, token, ..self.own }
    }

    /// Loads the queries as f16s, scaled so that their scores come out in bits, or else in a unit that
    /// [`adjust`](Self::adjust) undoes.
    pub fn load<const D: u32>(&mut self, problem: &Problem) -> [QueryWords; BANDS] {
        if problem.has_f16_queries() {
            self.load_as::<D, f16>(problem)
        } else {
            self.load_as::<D, f32>(problem)
        }
    }

    fn load_as<const D: u32, T: Float>(&mut self, problem: &Problem) -> [QueryWords; BANDS] {
        let (lane, octets) = (warp::lane_id(), D as usize / 8);
        let mut words = [[[0; 4]; 16]; BANDS];
        for band in 0..BANDS {
            for row in 0..2 {
                let source = problem.query::<T>(self.query_of(Self::keeper(band, row)));
                let (mut pairs, mut largest) = ([[0.0; 2]; 32], 0.0_f32);
                for octet in 0..octets {
                    pairs[octet] = source.offset(lane % 4 * 2).load_vector(8 * octet).map(T::widen);
                    largest = largest.max(pairs[octet][0].abs()).max(pairs[octet][1].abs());
                }
                let unit = unit_for(warp::reduce::<4, _>(largest, f32::max) * problem.scale.abs());
                let factor = problem.scale * approx::reciprocal(unit);
                for octet in 0..octets {
                    let [first, second] = pairs[octet].map(|q| q * factor);
                    words[band][octet / 2][2 * (octet % 2) + row] = f16::pack(first, second);
                }
                let unit = warp::shuffle(unit, lane % 8 * 4);
                if lane / 8 == (2 * band + row) as u32 {
                    self.unit = unit;
                }
            }
        }
        self.has_units = warp::ballot(self.unit != 1.0) != 0;
        words
    }

    /// Whether the scores of `tile` need [`adjust`](Self::adjust), as most don't.
    pub fn must_adjust<const D: u32>(&self, problem: &Problem, tile: &Tile<D>) -> bool {
        tile.is_masked | self.has_units | (problem.soft_cap != 0.0)
    }

    /// Applies the unit, the soft cap and the mask to a band's `scores`, and hides keys past a row's end.
    pub fn adjust<const D: u32>(
        &self,
        problem: &Problem,
        tile: &Tile<D>,
        band: usize,
        scores: &mut Scores,
    ) {
        // A lane's `i`th score of a row is for the key that comes `distance(i)` after its first.
        let (count, distance) = (2 * tile.octets(), |i: usize| (8 * (i / 2) + i % 2) as u32);
        let mut for_each = |row: usize, change: &dyn Fn(usize, f32) -> f32| {
            for i in 0..count {
                let score = &mut scores[i / 2][2 * row + i % 2];
                *score = change(i, *score);
            }
        };
        for row in 0..2 {
            if self.has_units {
                let unit = warp::shuffle(self.unit, Self::keeper(band, row));
                for_each(row, &|_, score| score * unit);
            }
            if problem.soft_cap != 0.0 {
                for_each(row, &|_, score| problem.capped(score));
            }
        }
        if !tile.is_masked {
            return;
        }
        // Hiding is a choice and not a sum, since the score of an unused slot may be NaN.
        let first_key = tile.first_key + warp::lane_id() % 4 * 2;
        for row in 0..2 {
            let keeper = Self::keeper(band, row);
            let left = (warp::shuffle(self.end, keeper).max(0) as u32).saturating_sub(first_key);
            if !problem.mask.is_present() {
                for_each(row, &|i, score| {
                    if distance(i) < left { score } else { f32::NEG_INFINITY }
                });
                continue;
            }
            let query = self.query_of(keeper);
            let (mask, slope) =
                (problem.mask_row(query).offset(first_key), problem.slope(query.head));
            let mut biases = [f16::NEG_INFINITY; 16];
            for i in 0..count {
                if distance(i) < left {
                    biases[i] = mask.load(distance(i));
                }
            }
            for_each(row, &|i, score| match biases[i].widen() {
                f32::NEG_INFINITY => f32::NEG_INFINITY,
                bias => fma(slope, bias, score),
            });
        }
    }

    /// Writes a band's outputs from `first_column` on, given their weighted `sums`.
    pub fn store<const D: u32>(
        &self,
        problem: &Problem,
        band: usize,
        totals: [Total; 2],
        first_column: u32,
        sums: &[Accumulator],
    ) {
        for row in 0..2 {
            let keeper = Self::keeper(band, row);
            let query = self.query_of(keeper);
            if warp::shuffle(self.end, keeper) >= 0 {
                let normalizer = totals[row].normalizer(problem.sink(query.head));
                problem.store_pairs(query, D, sums.len(), |octet| {
                    let column = first_column + warp::lane_id() % 4 * 2 + 8 * octet as u32;
                    (column, from_fn(|i| sums[octet][2 * row + i] * normalizer))
                });
            }
        }
    }
}

/// What to count a query in, given its `largest` number: 1 if that suits an f16, or else a power of
/// two with which it neither overflows nor loses precision for being small.
fn unit_for(largest: f32) -> f32 {
    const EXPONENT: u32 = 0xFF << 23;
    if (1.0 / 128.0..32768.0).contains(&largest) {
        return 1.0;
    }
    f32::from_bits((largest.max(1e-18) / 16384.0).to_bits() & EXPONENT)
}
