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
//! Sixteen rows are an *M tile*, the M of one `mma`. A lane has sums in two rows of it, one in each half.

use core::ops::Range;

use simt::tensor::{AccumulatorTile, Position};
use simt::{thread, warp};

use super::softmax::Statistics;
use super::{Problem, Query};
use crate::divisor::Divisor;

/// The rows in an M tile.
pub const M_TILE: u32 = 16;
/// The neighbouring lanes that hold a row of an M tile among them.
pub(super) const QUAD: u32 = 4;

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
    heads_per_kv_head: Divisor,
}

/// The range of the [`end`](Problem::end)s of a block's rows.
#[derive(Clone, Copy)]
pub struct Ends {
    /// Only a mask can hide a key before this one from any row.
    pub least: u32,
    /// No row sees a key from this one on.
    pub greatest: u32,
}

impl BlockRows {
    /// How many blocks of `height` rows it takes along x.
    pub fn blocks(problem: &Problem, height: u32) -> u32 {
        problem.rows_per_kv_head().div_ceil(height) * problem.kv_heads.get() * problem.batches.get()
    }

    /// Those of this block. Late tokens see the most keys, so their blocks start first.
    pub fn new(problem: &Problem, height: u32) -> Self {
        // Along the grid, the head of the cache counts fastest, then the batch, and then the rows.
        let index = thread::block_idx_x();
        let (rest, kv_head) = problem.kv_heads.divide(index);
        let (blocks_from_last, batch) = problem.batches.divide(rest);
        Self::of_head(problem, height, [batch, kv_head], blocks_from_last)
    }

    /// Those of one head of the cache that lie so many blocks before its last.
    #[inline]
    pub fn of_head(
        problem: &Problem,
        height: u32,
        [batch, kv_head]: [u32; 2],
        blocks_from_last: u32,
    ) -> Self {
        let rows = problem.rows_per_kv_head();
        let first = (rows.div_ceil(height) - 1 - blocks_from_last) * height;
        let count = height.min(rows - first);
        Self { batch, kv_head, count, first, heads_per_kv_head: problem.heads_per_kv_head }
    }

    /// The query in `row`. Rows past the last repeat it, which spares all but the store a check.
    pub fn query(&self, row: u32) -> Query {
        let (token, in_group) = self.heads_per_kv_head.divide(self.first + row.min(self.count - 1));
        Query {
            batch: self.batch,
            head: self.kv_head * self.heads_per_kv_head.get() + in_group,
            token,
        }
    }

    /// Where the keys end for its rows. Each warp works that out for itself.
    pub fn ends(&self, problem: &Problem) -> Ends {
        let (mut least, mut greatest) = (u32::MAX, 0);
        let mut token = self.query(0).token + warp::lane_id();
        while token <= self.query(self.count - 1).token {
            let end = problem.end(self.batch, token);
            (least, greatest) = (least.min(end), greatest.max(end));
            token += warp::SIZE;
        }
        let least = warp::reduce::<{ warp::SIZE }, _>(least, u32::min);
        let greatest = warp::reduce::<{ warp::SIZE }, _>(greatest, u32::max);
        // A broadcast proves to the compiler that all lanes agree, and so that the mainloop can't diverge.
        Ends { least: warp::shuffle(least, 0), greatest: warp::shuffle(greatest, 0) }
    }
}

/// The one or two M tiles of a warp.
///
/// What only edges and masks need would take too many registers for each row that a lane has sums in.
/// So lane `i` *owns* row `i`, and the others ask it with a shuffle.
#[derive(Clone, Copy)]
pub struct WarpRows<const M_TILES: usize> {
    /// The query in this lane's own row.
    pub(super) own: Query,
    /// Its [`end`](Problem::end), or −1 if the row is only a repeat.
    pub(super) end: i32,
    /// What it was divided by to fit f16s.
    pub(super) query_divisor: f32,
    /// Whether that is not 1 for some row of the warp.
    pub(super) has_scaled_queries: bool,
}

/// The lane that owns this lane's row in the upper (0) or the lower (1) `half` of an M tile.
pub(super) fn owner_lane(m_tile: usize, half: usize) -> u32 {
    m_tile as u32 * M_TILE + Position::row_in_half(half)
}

impl<const M_TILES: usize> WarpRows<M_TILES> {
    /// How many there are.
    pub const COUNT: u32 = M_TILES as u32 * M_TILE;

    /// The rows of `block` from `first` on.
    pub fn new(problem: &Problem, block: BlockRows, first: u32) -> Self {
        const { assert!(Self::COUNT <= warp::SIZE, "each row needs a lane to own it") };
        let row = first + warp::lane_id() % Self::COUNT;
        let own = block.query(row);
        let end = if row < block.count { problem.end(own.batch, own.token) as i32 } else { -1 };
        Self { own, end, query_divisor: 1.0, has_scaled_queries: false }
    }

    /// The query that lane `owner` owns.
    pub(super) fn query_of(&self, owner: u32) -> Query {
        let head = warp::shuffle(self.own.head, owner);
        let token = warp::shuffle(self.own.token, owner);
        Query { head, token, ..self.own }
    }

    /// Normalizes an M tile's `outputs`, and writes them to these `columns`.
    pub fn store<const FRAGMENTS: usize>(
        &self,
        problem: &Problem,
        m_tile: usize,
        statistics: [Statistics; 2],
        outputs: &AccumulatorTile<FRAGMENTS>,
        columns: Range<u32>,
    ) {
        for half in 0..2 {
            let owner = owner_lane(m_tile, half);
            let query = self.query_of(owner);
            let is_repeat = warp::shuffle(self.end, owner) < 0;
            if !is_repeat {
                let normalizer = statistics[half].normalizer(problem.sink(query.head));
                problem.out.store_pairs(query, columns.clone(), FRAGMENTS, |fragment| {
                    let at = Position::of_pair(fragment, half);
                    (at.column(), outputs.pair(at).map(|sum| sum * normalizer))
                });
            }
        }
    }
}
