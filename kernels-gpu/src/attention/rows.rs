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
use simt::{Global, approx, fma, thread, warp};

use super::softmax::{Softmax, Total};
use super::tile::{Scores, Tile};
use super::{Problem, Query};
use crate::format::Float;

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
        [warp::reduce::<32, u32>(least, u32::min), warp::reduce::<32, u32>(greatest, u32::max)]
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
    first: u32,
    end: u32,
    mask_offset: usize,
    slope: f32,
}

impl<const BANDS: usize> WarpRows<BANDS> {
    /// How many there are.
    pub const COUNT: u32 = BANDS as u32 * BAND;

    /// The rows of `block` from `first` on.
    pub fn new(problem: &Problem, block: BlockRows, first: u32) -> Self {
        let own = block.query(first + warp::lane_id() % Self::COUNT);
        let (end, slope) = (problem.end(own.batch, own.token), problem.slope(own.head));
        Self { block, first, end, mask_offset: problem.mask_offset(own), slope }
    }

    /// Where this lane's upper (0) or lower (1) `row` of a band is among the warp's.
    fn place(band: usize, row: usize) -> u32 {
        band as u32 * BAND + 8 * row as u32 + warp::lane_id() / 4
    }

    /// The mask of the row that this lane looks after.
    pub fn own_mask(&self, problem: &Problem) -> Global<f16> {
        problem.mask.start.offset(self.mask_offset).cast()
    }

    /// Loads the queries, scaled and as f16s, and starts their softmax.
    pub fn load<const D: u32>(&self, problem: &Problem) -> ([QueryWords; BANDS], [Softmax; BANDS]) {
        if problem.has_f16_queries() {
            self.load_as::<D, f16>(problem)
        } else {
            self.load_as::<D, f32>(problem)
        }
    }

    fn load_as<const D: u32, T: Float>(
        &self,
        problem: &Problem,
    ) -> ([QueryWords; BANDS], [Softmax; BANDS]) {
        let octets = D as usize / 8;
        let (mut words, mut units) = ([[[0; 4]; 16]; BANDS], [[0.0; 2]; BANDS]);
        for band in 0..BANDS {
            for row in 0..2 {
                let query = self.block.query(self.first + Self::place(band, row));
                let source = problem.query::<T>(query).offset(warp::lane_id() % 4 * 2);
                let (mut pairs, mut largest) = ([[0.0; 2]; 32], 0.0_f32);
                for octet in 0..octets {
                    pairs[octet] = source.load_vector(8 * octet).map(T::widen);
                    largest = largest.max(pairs[octet][0].abs()).max(pairs[octet][1].abs());
                }
                let largest = warp::reduce::<4, f32>(largest, f32::max) * problem.scale.abs();
                let [unit, inverse] = unit_for(largest);
                for octet in 0..octets {
                    let [first, second] = pairs[octet].map(|q| q * (problem.scale * inverse));
                    words[band][octet / 2][2 * (octet % 2) + row] = f16::pack(first, second);
                }
                units[band][row] = unit;
            }
        }
        (words, units.map(Softmax::new))
    }

    /// Applies the soft cap and the mask to a band's `scores`, and hides the keys past each row's end.
    /// Most tiles need none of that.
    pub fn adjust<const D: u32>(
        &self,
        problem: &Problem,
        tile: &Tile<D>,
        band: usize,
        units: [f32; 2],
        scores: &mut Scores,
    ) {
        let first_key = tile.first_key + warp::lane_id() % 4 * 2;
        let mut for_each = |row: usize, change: &dyn Fn(u32, f32) -> f32| {
            for i in 0..2 * Tile::<D>::OCTETS {
                let score = &mut scores[i / 2][2 * row + i % 2];
                *score = change(first_key + (8 * (i / 2) + i % 2) as u32, *score);
            }
        };
        if problem.soft_cap != 0.0 {
            for row in 0..2 {
                let (unit, inverse) = (units[row], approx::reciprocal(units[row]));
                for_each(row, &|_, score| problem.capped(score * unit) * inverse);
            }
        }
        if !tile.is_masked {
            return;
        }
        // Hiding is a choice and not a sum, since the score of an unused slot may be NaN.
        if problem.mask.is_present() {
            for row in 0..2 {
                let keeper = Self::place(band, row);
                let [low, high] = [0, 32].map(|shift| (self.mask_offset as u64 >> shift) as u32);
                let [low, high] = [low, high].map(|half| u64::from(warp::shuffle(half, keeper)));
                let mask = problem.mask.start.offset((high << 32 | low) as usize).cast::<f16>();
                let slope = warp::shuffle(self.slope, keeper) * approx::reciprocal(units[row]);
                for_each(row, &|key, score| match mask.load(key.min(problem.keys - 1)).widen() {
                    f32::NEG_INFINITY => f32::NEG_INFINITY,
                    bias => fma(slope, bias, score),
                });
            }
        }
        for row in 0..2 {
            let end = warp::shuffle(self.end, Self::place(band, row));
            for_each(row, &|key, score| if key < end { score } else { f32::NEG_INFINITY });
        }
    }

    /// Writes a band's outputs from `first_column` on, given their weighted `sums`.
    pub fn store(
        &self,
        problem: &Problem,
        band: usize,
        totals: [Total; 2],
        first_column: u32,
        sums: &[Accumulator],
    ) {
        for row in 0..2 {
            let place = self.first + Self::place(band, row);
            if place < self.block.count {
                let query = self.block.query(place);
                let normalizer = totals[row].normalizer(problem.sink(query.head));
                problem.store::<2>(query, sums.len(), |octet| {
                    let column = first_column + warp::lane_id() % 4 * 2 + 8 * octet as u32;
                    (column, from_fn(|i| sums[octet][2 * row + i] * normalizer))
                });
            }
        }
    }
}

/// The power of two in whose units `largest` lies just under 2¹⁵, and its inverse. In those units no
/// query overflows an f16, and none loses precision for being small.
fn unit_for(largest: f32) -> [f32; 2] {
    const BIAS: u32 = 127;
    // The floor leaves a mask room to be counted in the same units.
    let exponent = (largest.to_bits() >> 23 & 0xFF).max(BIAS - 48) - 14;
    [exponent, 2 * BIAS - exponent].map(|exponent| f32::from_bits(exponent << 23))
}
