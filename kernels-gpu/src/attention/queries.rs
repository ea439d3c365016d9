//! Queries as the A operand of the first matmul: f16s, with the softmax's scale already applied.

use core::array::from_fn;
use core::ops::Range;

use compat::f16;
use simt::barrier::{NamedBarrier, fence_async};
use simt::tensor::{
    Element, Fragment, FragmentA, OperandTile, Position, SharedOperand, SwizzledTile, TILE_COLUMNS,
    TILE_ROW_BYTES,
};
use simt::{Shared, approx, dynamic_shared, thread, warp, warpgroup};

use super::rows::{M_TILE, QUAD, WarpRows, owner_lane};
use super::tile::CHUNK_COLUMNS;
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

/// Puts a warpgroup's 64 queries where `wgmma` can read them itself, in the place of any earlier ones. Each `warp` brings its own,
/// and the `barrier` is for that warpgroup alone. Those of all warpgroups are in dynamic shared memory from byte `start` on.
#[inline(always)]
pub fn share<const STEPS: usize>(
    queries: &OperandTile<f16, STEPS>,
    start: u32,
    warp: u32,
    barrier: NamedBarrier,
) -> SharedOperand<f16> {
    const WARPS: u32 = warpgroup::SIZE / warp::SIZE;
    const PANEL_BYTES: u32 = WARPS * M_TILE * TILE_ROW_BYTES;
    const PANEL_CHUNKS: u32 = TILE_COLUMNS / CHUNK_COLUMNS;
    let panels = 2 * STEPS as u32 / PANEL_CHUNKS;
    let first_panel = dynamic_shared::<u8>().offset(start + warp / WARPS * panels * PANEL_BYTES);
    barrier.sync();
    for step in 0..STEPS {
        for (i, &word) in queries[step].words().iter().enumerate() {
            let (row, chunk) =
                (warp % WARPS * M_TILE + Position::row_in_half(i % 2), (2 * step + i / 2) as u32);
            let panel = first_panel.offset(chunk / PANEL_CHUNKS * PANEL_BYTES);
            let place = panel.offset(SwizzledTile::<f16>::chunk_offset(row, chunk % PANEL_CHUNKS));
            place.cast().store(warp::lane_id() % QUAD, word);
        }
    }
    fence_async();
    barrier.sync();
    SharedOperand::swizzled(SwizzledTile::new(first_panel.cast()), panels)
}
