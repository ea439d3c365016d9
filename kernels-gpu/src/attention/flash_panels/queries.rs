//! A block's queries in shared memory, as f16s that have the softmax's scale. Eight lanes bring in each.

use core::array::from_fn;

use compat::f16;
use simt::tensor::{Element, Fragment, FragmentA};
use simt::{Global, Shared, approx, dynamic_shared, max_magnitude, thread, warp};

use super::ring;
use crate::attention::queries::divisor_for;
use crate::attention::rows::{BlockRows, M_TILE, WarpRows};
use crate::attention::{Problem, THREADS};
use crate::formats::Float;

const ROW_LANES: u32 = 8;
/// The columns that those lanes load together, which are also a step of an `mma`.
const STEP: u32 = 2 * ROW_LANES;

/// The bytes from one query to the next. The 16 to spare put neighbours on different banks.
const fn pitch(size: u32) -> u32 {
    2 * size.next_multiple_of(STEP) + 16
}

/// What `height` queries of `size` take, with their divisors.
pub const fn bytes(size: u32, height: u32) -> u32 {
    height * (pitch(size) + size_of::<f32>() as u32)
}

#[derive(Clone, Copy)]
pub struct Queries {
    rows: Shared<u8>,
    divisors: Shared<f32>,
    size: u32,
    /// Where the calling warp's M tile starts.
    first_row: u32,
}

impl Queries {
    #[inline]
    pub fn new(size: u32, height: u32, first_row: u32) -> Self {
        let rows = dynamic_shared::<u8>().offset(ring::BYTES);
        Self { rows, divisors: rows.offset(height * pitch(size)).cast(), size, first_row }
    }

    /// The block loads whole M tiles of them, and each warp's `rows` learn what they were divided by.
    #[inline(always)]
    pub fn load(self, problem: &Problem, block: BlockRows, rows: &mut WarpRows<1>) {
        const { assert!(THREADS / ROW_LANES == M_TILE, "the block takes an M tile at a time") };
        for first in (0..block.count).step_by(M_TILE as usize) {
            let row = first + thread::thread_idx_x() / ROW_LANES;
            match problem.q.is_f16() {
                true => self.narrow(problem.q.row::<f16>(block.query(row)), problem.scale, row),
                false => self.narrow(problem.q.row::<f32>(block.query(row)), problem.scale, row),
            }
        }
        thread::sync_threads();
        let own = (self.first_row + warp::lane_id() % M_TILE).min(block.count - 1);
        rows.query_divisor = self.divisors.load(own);
        rows.has_scaled_queries = warp::any(rows.query_divisor != 1.0);
    }

    /// A query is read twice, since its largest number says what all are divided by.
    #[inline(always)]
    fn narrow<T: Float>(self, query: Global<T>, scale: f32, row: u32) {
        let mut largest = 0.0;
        self.for_own_pairs(query, |_, pair| {
            largest = pair.iter().copied().fold(largest, max_magnitude)
        });
        let divisor = divisor_for(warp::reduce::<ROW_LANES, _>(largest, f32::max) * scale.abs());
        let (factor, target) =
            (scale * approx::reciprocal(divisor), self.rows.offset(row * pitch(self.size)));
        self.for_own_pairs(query, |column, [left, right]| {
            target.cast().store(column / 2, f16::pack(left * factor, right * factor));
        });
        if thread::thread_idx_x().is_multiple_of(ROW_LANES) {
            self.divisors.store(row, divisor);
        }
    }

    /// Calls `visit` with this lane's first column and two numbers of each step. Past the end they are zeros.
    #[inline(always)]
    fn for_own_pairs<T: Float>(self, query: Global<T>, mut visit: impl FnMut(u32, [f32; 2])) {
        /// So many loads are under way together.
        const AT_ONCE: usize = 8;
        for first in (0..self.size).step_by(AT_ONCE * STEP as usize) {
            let column =
                |i: usize| first + i as u32 * STEP + thread::thread_idx_x() % ROW_LANES * 2;
            let pairs: [[T; 2]; AT_ONCE] = from_fn(|i| {
                if column(i) < self.size { query.load_vector(column(i)) } else { [T::zeroed(); 2] }
            });
            for i in 0..AT_ONCE {
                if column(i) < self.size.next_multiple_of(STEP) {
                    visit(column(i), pairs[i].map(T::widen));
                }
            }
        }
    }

    /// The calling warp's M tile, at a `step` of the panel that starts at `first_column`.
    #[inline]
    pub fn fragment(self, first_column: u32, step: usize) -> FragmentA<f16> {
        let (row, half) = (self.first_row + warp::lane_id() % M_TILE, warp::lane_id() / M_TILE);
        let ours =
            self.rows.offset(row * pitch(self.size)).cast::<f16>().offset(first_column + 8 * half);
        Fragment::new(warp::load_matrices(ours.offset(STEP as usize * step)))
    }
}
