//! Queries as the A operand of the first matmul: f16s, with the softmax's scale already applied.

use core::array::from_fn;
use core::ops::Range;

use compat::f16;
use simt::tensor::{Element, Fragment, FragmentA, OperandTile, Position};
use simt::{Shared, approx, dynamic_shared, thread, warp};

use super::rows::{QUAD, WarpRows, owner_lane};
use super::{Problem, Query, THREADS};
use crate::formats::Float;

impl<const M_TILES: usize> WarpRows<M_TILES> {
    /// Loads the warp's queries, times the problem's scale. One that is then too large or too small for
    /// f16s is also divided by a power of two, which [`adjust`](Self::adjust) undoes.
    pub fn load_queries<const D: u32, const STEPS: usize>(
        &mut self,
        problem: &Problem,
    ) -> [OperandTile<f16, STEPS>; M_TILES] {
        // For each row of the lane, the left and the right pair of values of each step.
        let mut words = [[[[0; 2]; STEPS]; 2]; M_TILES];
        if problem.q.is_f16() {
            self.load_rows::<f16, D, STEPS>(problem, &mut words);
        } else {
            self.load_rows::<f32, D, STEPS>(problem, &mut words);
        }
        from_fn(|m_tile| {
            OperandTile::from_words(|at| words[m_tile][at.half].as_flattened()[at.fragment])
        })
    }

    fn load_rows<T: Float, const D: u32, const STEPS: usize>(
        &mut self,
        problem: &Problem,
        words: &mut [[[[u32; 2]; STEPS]; 2]; M_TILES],
    ) {
        for m_tile in 0..M_TILES {
            for half in 0..2 {
                let query = self.query_of(owner_lane(m_tile, half));
                let divisor = load_row::<T, D, STEPS>(problem, query, &mut words[m_tile][half]);
                // The eight quads have the divisors of eight rows, which eight neighbouring lanes own.
                let (eight_rows, row_among_them) = (warp::lane_id() / 8, warp::lane_id() % 8);
                let divisor = warp::shuffle(divisor, row_among_them * QUAD);
                if eight_rows == (2 * m_tile + half) as u32 {
                    self.query_divisor = divisor;
                }
            }
        }
        self.has_scaled_queries = warp::any(self.query_divisor != 1.0);
    }
}

/// Fills `words` with this lane's pairs of a `query` that its quad loads, and returns what it was divided by.
fn load_row<T: Float, const D: u32, const STEPS: usize>(
    problem: &Problem,
    query: Query,
    words: &mut [[u32; 2]; STEPS],
) -> f32 {
    let source = problem.q.row::<T>(query).offset(Position::first_column());
    let (mut pairs, mut largest) = ([[[0.0; 2]; 2]; STEPS], 0.0_f32);
    let (pairs, words) = (pairs.as_flattened_mut(), words.as_flattened_mut());
    for fragment in 0..D as usize / 8 {
        let [left, right] = source.load_vector(8 * fragment).map(T::widen);
        largest = largest.max(left.abs()).max(right.abs());
        pairs[fragment] = [left, right];
    }
    let largest = warp::reduce::<QUAD, _>(largest, f32::max);
    let divisor = divisor_for(largest * problem.scale.abs());
    let factor = problem.scale * approx::reciprocal(divisor);
    for fragment in 0..2 * STEPS {
        let [left, right] = pairs[fragment];
        words[fragment] = f16::pack(left * factor, right * factor);
    }
    divisor
}

/// What to divide a query by, given its `largest` number: 1 if that suits an f16, or else a power of
/// two with which it neither overflows nor loses precision for being small.
#[inline]
pub(super) fn divisor_for(largest: f32) -> f32 {
    const SUITS_F16: Range<f32> = 1.0 / 128.0..32768.0;
    /// The largest number comes to lie between this and twice as much.
    const TARGET: f32 = 16384.0;
    /// It keeps the divisor of a query of zeros, and its reciprocal, in range.
    const LEAST: f32 = 1e-18;
    const EXPONENT_BITS: u32 = 0xFF << 23;
    if SUITS_F16.contains(&largest) {
        return 1.0;
    }
    f32::from_bits((largest.max(LEAST) / TARGET).to_bits() & EXPONENT_BITS)
}

/// A lane's fragments of its queries, for a kernel whose outputs leave no registers for them. They wait
/// in shared memory, where no other thread touches them.
#[derive(Clone, Copy)]
pub struct SharedQueries<const STEPS: usize>(Shared<[u32; 4]>);

impl<const STEPS: usize> SharedQueries<STEPS> {
    /// Stores the block's queries in dynamic shared memory, from byte `start` on.
    pub fn store<const M_TILES: usize>(
        tiles: &[OperandTile<f16, STEPS>; M_TILES],
        start: u32,
    ) -> Self {
        let memory = dynamic_shared::<u8>().offset(start).cast();
        let queries = Self(memory.offset(thread::thread_idx_x()));
        for m_tile in 0..M_TILES {
            for step in 0..STEPS {
                queries.place(m_tile, step).store_vector(0_u32, tiles[m_tile][step].words());
            }
        }
        queries
    }

    /// Columns `16·step..16·step + 16` of an M tile.
    pub fn fragment(self, m_tile: usize, step: usize) -> FragmentA<f16> {
        Fragment::new(self.place(m_tile, step).load_vector(0_u32))
    }

    /// The same fragment of all threads lies side by side, so that there are no bank conflicts.
    fn place(self, m_tile: usize, step: usize) -> Shared<u32> {
        self.0.offset((m_tile * STEPS + step) * THREADS as usize).cast()
    }
}
