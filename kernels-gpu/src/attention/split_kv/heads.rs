//! The prologue, which brings a block's queries into shared memory as f16s, with the keys and values of any
//! [new tokens](super::new_tokens). A warp takes a query, or a token's key and value. A lane has a few pairs of each.

use core::array::from_fn;

use bytemuck::Zeroable;
use compat::f16;
use simt::space::Writable;
use simt::tensor::{Fragment, FragmentA};
use simt::{Global, Shared, View, approx, f32_to_f16, fma, max_magnitude, thread, warp};

use super::new_tokens::{MOST, NO_ROW, NewRows, NewTokens};
use super::pitch;
use crate::attention::Problem;
use crate::attention::queries::divisor_for;
use crate::attention::rows::{BlockRows, M_TILE};
use crate::formats::Float;
use crate::rotation::{rotation, turn};

/// The pairs that a lane has of a head of `size`.
pub const fn lane_pairs(size: u32) -> usize {
    size.div_ceil(2 * warp::SIZE) as usize
}

/// The divisors of the queries, and the heads.
pub const fn shared_bytes(size: u32, new_tokens: u32) -> u32 {
    M_TILE * size_of::<f32>() as u32 + (M_TILE + 2 * new_tokens) * pitch(size)
}

type Pairs<const LANE_PAIRS: usize> = [[f32; 2]; LANE_PAIRS];

/// A block's heads. Its *jobs* are numbered: first the queries, and then the new tokens.
#[derive(Clone, Copy)]
pub struct Heads<'a, const D: u32, const LANE_PAIRS: usize> {
    problem: &'a Problem,
    new: &'a NewTokens,
    block: BlockRows,
    divisors: Shared<f32>,
    /// The queries, and then each new key with its value.
    narrowed: Shared<u8>,
    first_job: u32,
    /// Those of this lane's pairs.
    frequencies: [f64; LANE_PAIRS],
}

/// What a lane needs for a job, as it comes from memory.
#[derive(Clone, Copy, Zeroable)]
pub struct Loaded<const LANE_PAIRS: usize> {
    query_or_key: Pairs<LANE_PAIRS>,
    value: Pairs<LANE_PAIRS>,
    gains: Pairs<LANE_PAIRS>,
    factors: [f32; LANE_PAIRS],
    position: i32,
}

impl<'a, const D: u32, const LANE_PAIRS: usize> Heads<'a, D, LANE_PAIRS> {
    /// In [`shared_bytes`] of `memory`. This reads nothing, so the previous kernel may still be running.
    #[inline(always)]
    pub fn new(
        problem: &'a Problem,
        new: &'a NewTokens,
        block: BlockRows,
        memory: Shared<u8>,
    ) -> Self {
        // The last warps take the first jobs, since a short context leaves them no tile.
        let first_job = warps() - 1 - warp::broadcast_warp_id();
        let mut frequencies = [0.0; LANE_PAIRS];
        if first_job < block.count + new.count && new.rope.pairs > 0 {
            frequencies = from_fn(|i| new.rope.frequencies.of(Self::own_pair(i)));
        }
        let divisors = memory.cast::<f32>();
        Self {
            problem,
            new,
            block,
            divisors,
            narrowed: divisors.offset(M_TILE).cast(),
            first_job,
            frequencies,
        }
    }

    fn jobs(&self) -> u32 {
        self.block.count + self.new.count
    }

    fn own_pair(i: usize) -> u32 {
        i as u32 * warp::SIZE + warp::lane_id()
    }

    fn has_pair(i: usize) -> bool {
        D.is_multiple_of(2 * warp::SIZE) || Self::own_pair(i) < D / 2
    }

    #[inline(always)]
    fn load_pairs<T: Float>(&self, head: Global<T>) -> Pairs<LANE_PAIRS> {
        let load = |i: usize| {
            self.new.rope.columns(Self::own_pair(i)).map(|column| head.load(column).widen())
        };
        from_fn(|i| if Self::has_pair(i) { load(i) } else { [0.0; 2] })
    }

    /// Starts the loads for this warp's first two jobs, which would otherwise have to queue behind its first tile.
    #[inline(always)]
    pub fn load_ahead(&self) -> [Loaded<LANE_PAIRS>; 2] {
        let mut ahead = [Loaded::zeroed(); 2];
        if self.first_job < self.jobs() {
            ahead[0] = self.load(self.first_job);
            if self.first_job + warps() < self.jobs() {
                ahead[1] = self.load(self.first_job + warps());
            }
        }
        ahead
    }

    #[inline(always)]
    fn load(&self, job: u32) -> Loaded<LANE_PAIRS> {
        let (Self { problem, new, block, .. }, zeros) = (*self, [[0.0; 2]; LANE_PAIRS]);
        let (query_or_key, value, gains, token) = if job < block.count {
            let (q, query) = (problem.q, block.query(job));
            let values = if q.is_f16() {
                self.load_pairs(q.row::<f16>(query))
            } else {
                self.load_pairs(q.row::<f32>(query))
            };
            (values, zeros, new.norm.query_gains, query.batch * problem.tokens + query.token)
        } else {
            let token = job - block.count;
            let [key, value] =
                [new.k, new.v].map(|part| self.load_pairs(part.rows.row(0, block.kv_head, token)));
            (key, value, new.norm.key_gains, token)
        };
        let has_factor =
            |i: usize| new.rope.factors.address() != 0 && Self::own_pair(i) < new.rope.pairs;
        Loaded {
            query_or_key,
            value,
            gains: if gains.address() != 0 { self.load_pairs(gains) } else { zeros },
            factors: from_fn(|i| {
                if has_factor(i) { new.rope.factors.load(Self::own_pair(i)) } else { 1.0 }
            }),
            position: if new.rope.pairs > 0 { new.rope.positions.load(token) } else { 0 },
        }
    }

    /// The warp does its jobs, given those that it has loaded `ahead` and each lane's [row](NewTokens::row_of). The caller has
    /// the barrier.
    #[inline(always)]
    pub fn prepare(&self, mut ahead: [Loaded<LANE_PAIRS>; 2], new_rows: u32) {
        let mut job = self.first_job;
        while job < self.jobs() {
            let loaded = ahead[0];
            let turned = self.normalize_and_turn(loaded);
            if let Some(token) = job.checked_sub(self.block.count) {
                self.store_new(0, self.new.k, token, turned, new_rows);
                self.store_new(1, self.new.v, token, loaded.value, new_rows);
            } else {
                self.store_query(job, turned);
            }
            (job, ahead[0]) = (job + warps(), ahead[1]);
            if job + warps() < self.jobs() {
                ahead[1] = self.load(job + warps());
            }
        }
    }

    #[inline(always)]
    fn normalize_and_turn(&self, loaded: Loaded<LANE_PAIRS>) -> Pairs<LANE_PAIRS> {
        let (NewTokens { norm, rope, .. }, mut pairs) = (self.new, loaded.query_or_key);
        if norm.query_gains.address() != 0 {
            let [unit, factor] = normalizers::<D, LANE_PAIRS>(pairs, norm.root_of_epsilon);
            pairs = from_fn(|i| from_fn(|j| pairs[i][j] * unit * factor * loaded.gains[i][j]));
        }
        if rope.pairs > 0 {
            let turned: Pairs<LANE_PAIRS> = from_fn(|i| {
                let frequency = divided(self.frequencies[i], loaded.factors[i]);
                turn(pairs[i], rotation(frequency, loaded.position, rope.magnitude))
            });
            pairs = from_fn(|i| if Self::own_pair(i) < rope.pairs { turned[i] } else { pairs[i] });
        }
        pairs
    }

    #[inline(always)]
    fn store_pairs<S: Writable>(&self, head: View<f16, S>, pairs: Pairs<LANE_PAIRS>) {
        for i in 0..LANE_PAIRS {
            let [first, second] = self.new.rope.columns(Self::own_pair(i));
            if Self::has_pair(i) {
                head.store(first, f32_to_f16(pairs[i][0]));
                head.store(second, f32_to_f16(pairs[i][1]));
            }
        }
    }

    /// Times the problem's scale, and divided by a power of two if that is what it takes to suit an f16.
    #[inline(always)]
    fn store_query(&self, row: u32, pairs: Pairs<LANE_PAIRS>) {
        let divisor = divisor_for(largest(pairs) * self.problem.scale.abs());
        let factor = self.problem.scale * approx::reciprocal(divisor);
        self.store_pairs(
            self.narrowed.offset(row * pitch(D)).cast(),
            pairs.map(|pair| pair.map(|value| value * factor)),
        );
        if warp::lane_id() == 0 {
            self.divisors.store(row, divisor);
        }
    }

    /// The key (0) or the value (1) of a `token`, which one block also writes to the table. Of tokens that name one row, the
    /// last wins.
    #[inline(always)]
    fn store_new(
        &self,
        which: u32,
        part: NewRows,
        token: u32,
        pairs: Pairs<LANE_PAIRS>,
        new_rows: u32,
    ) {
        self.store_pairs(self.new_row(which, token), pairs);
        // The first blocks along x have one head of the cache each.
        if thread::block_idx_y() == 0 && thread::block_idx_x() < self.problem.kv_heads.get() {
            let row = warp::shuffle(new_rows, which * MOST + token);
            let tokens_that_name_it =
                warp::ballot(new_rows == row) >> (which * MOST) & ((1 << MOST) - 1);
            if row != NO_ROW && tokens_that_name_it >> token == 1 {
                self.store_pairs(part.table.row(0, self.block.kv_head, row), pairs);
            }
        }
    }

    /// What the query in `row` of the M tile was divided by.
    pub fn divisor(&self, row: u32) -> f32 {
        self.divisors.load(row.min(self.block.count - 1))
    }

    /// Columns `16·step..16·step + 16` of the M tile.
    pub fn queries(&self, step: usize) -> FragmentA<f16> {
        let (row, half) =
            ((warp::lane_id() % M_TILE).min(self.block.count - 1), warp::lane_id() / M_TILE);
        Fragment::new(warp::load_matrices(
            self.narrowed.offset(row * pitch(D) + 16 * half).offset(32 * step),
        ))
    }

    /// The key (0) or the value (1) of a new token.
    pub fn new_row(&self, which: u32, token: u32) -> Shared<f16> {
        self.narrowed.offset((M_TILE + 2 * token + which) * pitch(D)).cast()
    }
}

fn warps() -> u32 {
    thread::block_dim_x() / warp::SIZE
}

/// `frequency / factor`, to 44 bits. That is one step of Newton's method, where a division is dozens of instructions.
#[inline]
fn divided(frequency: f64, factor: f32) -> f64 {
    let reciprocal = f64::from(approx::reciprocal(factor));
    frequency * reciprocal * (2.0 - f64::from(factor) * reciprocal)
}

/// The largest magnitude in a head.
fn largest<const LANE_PAIRS: usize>(pairs: Pairs<LANE_PAIRS>) -> f32 {
    f32::from_bits(warp::greatest(
        pairs.as_flattened().iter().copied().fold(0.0, max_magnitude).to_bits(),
    ))
}

/// The two factors of a head's RMSNorm. The first brings its squares into the range of an f32.
fn normalizers<const D: u32, const LANE_PAIRS: usize>(
    pairs: Pairs<LANE_PAIRS>,
    root_of_epsilon: f32,
) -> [f32; 2] {
    let unit = approx::reciprocal(largest(pairs).max(root_of_epsilon).clamp(1e-30, 1e30));
    let square = |value: f32| (value * unit) * (value * unit);
    let squares = warp::sum(pairs.as_flattened().iter().copied().map(square).sum::<f32>());
    [unit, approx::rsqrt(fma(squares, 1.0 / D as f32, square(root_of_epsilon)))]
}
