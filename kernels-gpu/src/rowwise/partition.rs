//! Which thread owns which values.
//!
//! A *thread group* takes a *tile* of a row: 16 items for each of its threads. A thread's items come in
//! vectors, and the vectors of neighbouring threads lie side by side, so accesses are coalesced. This is
//! CUB's striped arrangement. For a group of four:
//!
//! ```text
//! vectors |t0......|t1......|t2......|t3......|t0......|t1......|t2......|t3......|  the next tile ...
//! scalars |t0|t1|t2|t3|t0|t1|t2|t3|t0| ...
//! ```
//!
//! A group extends along a block's x, and a block has several along y if they are small.

use core::array::from_fn;
use core::marker::PhantomData;

use simt::thread::{
    block_dim_x, block_dim_y, block_idx_x, sync_threads, sync_threads_or, thread_idx_x,
    thread_idx_y,
};
use simt::{Parameter, Shared, warp};

use super::access::{Access, Scalars};
use crate::divisor::Divisor;

/// The values that a thread has of a tile.
pub const ITEMS_PER_THREAD: usize = 16;
/// The threads of a block, unless one group needs more.
pub const THREADS: u32 = 128;
/// The threads of the largest group.
pub const MAX_THREADS_PER_ROW: u32 = 512;
/// The f32s of shared memory that a block needs to [reduce](Row::reduce) one value.
pub const SCRATCH: usize = MAX_WARPS as usize;
const MAX_WARPS: u32 = MAX_THREADS_PER_ROW / warp::SIZE;

/// A thread's items, in registers.
pub type Values = [f32; ITEMS_PER_THREAD];
/// Where a row is in the three slower dimensions, slowest first.
pub type Coordinates = [u32; 3];

/// The shape that a launch covers, none of it empty, and how it is divided among blocks.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Partition {
    /// The values in a row.
    pub columns: u64,
    /// The rows in all dimensions together.
    pub rows: u32,
    /// The extents of the second and third dimensions.
    pub extents: [Divisor; 2],
    /// The blocks that split a row among them.
    pub blocks_per_row: Divisor,
}

impl Partition {
    /// The threads of a block, where each has [one value](Self::own_value).
    pub const THREADS_FOR_VALUES: u32 = 256;

    /// Where the calling thread's value is, if each has one. A block has columns along x, and rows along y.
    #[inline]
    pub fn own_value(self) -> Option<[u64; 4]> {
        let (block_row, tile) = self.blocks_per_row.divide(block_idx_x());
        let row = block_row * block_dim_y() + thread_idx_y();
        let column = u64::from(tile) * u64::from(block_dim_x()) + u64::from(thread_idx_x());
        (row < self.rows && column < self.columns).then(|| {
            let [first, second, third] = self.coordinates(row).map(u64::from);
            [first, second, third, column]
        })
    }

    /// The coordinates of the row with this number.
    pub fn coordinates(self, row: u32) -> Coordinates {
        let (rest, third) = self.extents[1].divide(row);
        let (first, second) = self.extents[0].divide(rest);
        [first, second, third]
    }

    /// The calling thread's row and items, where each tile has a group of its own.
    pub fn items<A: Access>(self) -> (Coordinates, Items<A>) {
        let (block_row, tile) = self.blocks_per_row.divide(block_idx_x());
        let row = self.row_in::<A, true>(block_row);
        (row.at, row.items(tile as usize))
    }

    /// The calling thread's row, where one group takes all of it.
    pub fn row<A: Access, const FITS: bool>(self) -> Row<A, FITS> {
        self.row_in(block_idx_x())
    }

    /// A block has a row for each of its groups, and `block_row` counts in such sets of rows.
    fn row_in<A: Access, const FITS: bool>(self, block_row: u32) -> Row<A, FITS> {
        // Groups past the end still take part in shuffles, so they get an empty copy of the last row.
        let row = block_row * block_dim_y() + thread_idx_y();
        let (at, exists) = (self.coordinates(row.min(self.rows - 1)), row < self.rows);
        Row { at, columns: self.columns as usize, exists, access: PhantomData }
    }
}

/// The columns of a row that one thread owns.
#[derive(Clone, Copy)]
pub struct Items<A> {
    first: usize,
    stride: u32,
    extent: u32,
    access: PhantomData<A>,
}

impl<A: Access> Items<A> {
    /// Vectors that start `stride` columns apart, from column `first` on. Only those exist that start
    /// within `extent` columns of it.
    pub fn new(first: usize, stride: u32, extent: u32) -> Self {
        const { assert!(ITEMS_PER_THREAD.is_multiple_of(A::WIDTH), "items must be whole vectors") };
        Self { first, stride, extent, access: PhantomData }
    }

    /// Whether `item` exists.
    pub fn has(self, item: usize) -> bool {
        self.vector_offset(item) < self.extent
    }

    /// The column of `item`.
    pub fn column(self, item: usize) -> usize {
        self.first + self.vector_offset(item) as usize + item % A::WIDTH
    }

    /// The columns from the first vector to the one that holds `item`.
    fn vector_offset(self, item: usize) -> u32 {
        (item / A::WIDTH) as u32 * self.stride
    }

    /// The first item of each vector, whether or not it exists.
    pub fn vector_starts() -> impl Iterator<Item = usize> {
        (0..ITEMS_PER_THREAD / A::WIDTH).map(|vector| vector * A::WIDTH)
    }
}

impl Items<Scalars> {
    /// A single item, in `column`.
    pub fn one(column: usize) -> Self {
        Self::new(column, 1, 1)
    }

    /// All the items side by side, from column `first` on.
    pub fn contiguous(first: usize) -> Self {
        Self::new(first, 1, ITEMS_PER_THREAD as u32)
    }
}

/// A row that one group goes over several times. If it `FITS` in one tile, it stays in registers.
#[derive(Clone, Copy)]
pub struct Row<A, const FITS: bool> {
    /// Which row it is.
    pub at: Coordinates,
    columns: usize,
    exists: bool,
    access: PhantomData<A>,
}

impl<A: Access, const FITS: bool> Row<A, FITS> {
    /// The threads of its group: a power of two of a warp's lanes, or else whole warps.
    fn threads(self) -> u32 {
        if FITS { block_dim_x() } else { MAX_THREADS_PER_ROW }
    }

    /// The calling thread's items of a `tile`.
    pub fn items(self, tile: usize) -> Items<A> {
        let tile_columns = self.threads() as usize * ITEMS_PER_THREAD;
        let tile_start = tile * tile_columns;
        let in_row =
            if self.exists { (self.columns - tile_start).min(tile_columns) as u32 } else { 0 };
        let (own_start, stride) =
            (thread_idx_x() * A::WIDTH as u32, self.threads() * A::WIDTH as u32);
        Items::new(tile_start + own_start as usize, stride, in_row.saturating_sub(own_start))
    }

    /// The calling thread's items of each tile in turn.
    pub fn tiles(self) -> impl Iterator<Item = Items<A>> {
        const LARGEST_TILE: usize = MAX_THREADS_PER_ROW as usize * ITEMS_PER_THREAD;
        let tiles = if FITS { 1 } else { self.columns.div_ceil(LARGEST_TILE) };
        (0..tiles).map(move |tile| self.items(tile))
    }

    /// `compute`, but if the row fits, it runs just once, here and now, and its result stays in registers.
    pub fn cache<T: Copy>(self, compute: impl Fn(Items<A>) -> T) -> impl Fn(Items<A>) -> T {
        self.cache_if(true, compute)
    }

    /// [`cache`](Self::cache), for what is worth its registers only if the kernel `has_room`.
    pub fn cache_if<T: Copy>(
        self,
        has_room: bool,
        compute: impl Fn(Items<A>) -> T,
    ) -> impl Fn(Items<A>) -> T {
        let cached = (FITS && has_room).then(|| compute(self.items(0)));
        move |items| cached.unwrap_or_else(|| compute(items))
    }

    /// Whether something `holds` for any row that shares the shuffles or barriers of this one's
    /// [reductions](Self::reduce). The whole block must call it, and the threads of a group must agree.
    #[track_caller]
    pub fn any_in_lockstep(self, holds: bool) -> bool {
        if self.threads() < warp::SIZE {
            warp::any(holds)
        } else if FITS && block_dim_y() > 1 {
            sync_threads_or(holds)
        } else {
            holds
        }
    }

    /// Combines the whole row, in a fixed order, for each of `K` quantities. The group's threads all get
    /// the results. The whole block must call it, each time with `K` × [`SCRATCH`] f32s of its own.
    #[track_caller]
    pub fn reduce<const K: usize>(
        self,
        scratch: Shared<f32>,
        neutral: f32,
        combine: impl Fn(f32, f32) -> f32,
        quantities: impl Fn(Items<A>) -> [Values; K],
    ) -> [f32; K] {
        const {
            assert!(MAX_WARPS <= warp::SIZE, "one warp combines the totals of all warps");
            assert!(
                THREADS <= MAX_THREADS_PER_ROW,
                "the scratch has a slot for each warp of a block"
            );
        }
        // Within each thread.
        let mut totals = [neutral; K];
        for items in self.tiles() {
            let quantities = quantities(items);
            for k in 0..K {
                for first in Items::<A>::vector_starts() {
                    let mut of_vector = quantities[k][first];
                    for item in first + 1..first + A::WIDTH {
                        of_vector = combine(of_vector, quantities[k][item]);
                    }
                    totals[k] =
                        if items.has(first) { combine(totals[k], of_vector) } else { totals[k] };
                }
            }
        }

        // Within each warp.
        if self.threads() < warp::SIZE {
            for step in 0..self.threads().trailing_zeros() {
                totals = totals.map(|total| combine(total, warp::shuffle_xor(total, 1 << step)));
            }
            return totals;
        }
        totals = totals.map(|total| warp::reduce::<{ warp::SIZE }, _>(total, &combine));

        // Each warp leaves its total in shared memory, and then each combines all those of its group.
        let warps = self.threads() / warp::SIZE;
        let slots = |k: usize| scratch.offset(thread_idx_y() * warps).offset(k * SCRATCH);
        if warp::lane_id() == 0 {
            for k in 0..K {
                slots(k).store(thread_idx_x() / warp::SIZE, totals[k]);
            }
        }
        sync_threads();
        let slot = warp::lane_id() % MAX_WARPS;
        let of_warps: [f32; K] =
            from_fn(|k| if slot < warps { slots(k).load(slot) } else { neutral });
        of_warps.map(|total| warp::reduce::<MAX_WARPS, _>(total, &combine))
    }
}
