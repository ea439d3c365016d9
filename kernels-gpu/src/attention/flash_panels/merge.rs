//! Joining what the blocks that divided the keys have found. With long values that is too much for the last of them to
//! do, so it is a kernel of its own, with a block for each query.

use simt::space::Output;
use simt::tensor::{AccumulatorTile, Position};
use simt::{GlobalMut, grid, kernel, thread};

use super::columns_of;
use crate::attention::Problem;
use crate::attention::rows::BlockRows;
use crate::attention::softmax::Statistics;
use crate::attention::split_kv::merge::{Partials, row_floats};

/// The f32s that a block with `height` queries and so many `columns` leaves.
pub const fn partial_floats(columns: u32, height: u32) -> u32 {
    height * row_floats(columns)
}

/// What the blocks with this one's x leave of one slice.
pub(super) struct Part<const COLUMNS: u32>(Partials<COLUMNS, Output>);

impl<const COLUMNS: u32> Part<COLUMNS> {
    #[inline]
    pub fn new(
        problem: &Problem,
        all: GlobalMut<f32>,
        slice: u32,
        height: u32,
        splits: u32,
    ) -> Self {
        let number = thread::block_idx_x() * problem.value_size.div_ceil(COLUMNS) + slice;
        let floats = partial_floats(COLUMNS, height);
        Self(Partials::new(all.offset(number * splits * floats), floats))
    }

    /// Leaves the calling warp's M tile.
    #[inline(always)]
    pub fn store<const FRAGMENTS: usize>(
        self,
        first_row: u32,
        statistics: [Statistics; 2],
        outputs: &AccumulatorTile<FRAGMENTS>,
    ) {
        for half in 0..2 {
            let (split, row) = (thread::block_idx_y(), first_row + Position::row_in_half(half));
            for fragment in 0..FRAGMENTS {
                let at = Position::of_pair(fragment, half);
                self.0.row(split, row).store_vector(at.column(), outputs.pair(at));
            }
            if Position::first_column() == 0 {
                self.0.store_statistics(split, row, statistics[half]);
            }
        }
    }
}

/// Launch it after [`flash_panels`](super::flash_panels), with the same x, a block for each of its `height` along y and each slice along z, and a
/// thread for each two `COLUMNS`. It may overlap the kernel before.
#[kernel(max_threads = COLUMNS / 2, COLUMNS in [128, 192])]
pub fn merge_panels<const COLUMNS: u32>(
    problem: Problem,
    height: u32,
    partials: GlobalMut<f32>,
    splits: u32,
) {
    grid::allow_next();
    let (block, row) = (BlockRows::new(&problem, height), thread::block_idx_y());
    let (slice, column) = (thread::block_idx_z(), 2 * thread::thread_idx_x());
    let columns = columns_of::<COLUMNS>(&problem, slice..slice + 1);
    grid::wait_for_previous();
    if row < block.count {
        let (statistics, sums) = Part::<COLUMNS>::new(&problem, partials, slice, height, splits)
            .0
            .add_up(row, column, splits);
        let query = block.query(row);
        let normalizer = statistics.normalizer(problem.sink(query.head));
        problem.out.store_pairs(query, columns, 1, |_| (column, sums.map(|sum| sum * normalizer)));
    }
}
