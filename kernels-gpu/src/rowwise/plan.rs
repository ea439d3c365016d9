//! Which thread owns which values.
//!
//! A team takes a *chunk* of a row: 16 values for each of its threads. A thread's share comes in
//! pieces, and the pieces of neighbouring threads lie side by side, so accesses are coalesced.
//! For a team of four:
//!
//! ```text
//! vectors |t0......|t1......|t2......|t3......|t0......|t1......|t2......|t3......|  the next chunk ...
//! singles |t0|t1|t2|t3|t0|t1|t2|t3|t0| ...
//! ```
//!
//! A team extends along a block's x, and a block has several along y if they are small.

use core::array::from_fn;
use core::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use simt::thread::{
    block_dim_x, block_dim_y, block_idx_x, sync_threads, sync_threads_or, thread_idx_x,
    thread_idx_y,
};
use simt::{Parameter, Shared, warp};

use super::access::Access;

/// The values in a thread's share.
pub const SHARE: usize = 16;
/// The threads of a block, unless one team needs more.
pub const THREADS: u32 = 128;
/// The threads of the largest team.
pub const MAX_TEAM: u32 = 512;
/// The f32s of shared memory that a block needs to [reduce](Row::reduce) one value.
pub const SCRATCH: usize = MAX_WARPS as usize;
const MAX_WARPS: u32 = MAX_TEAM / warp::SIZE;

/// A thread's share, in registers.
pub type Values = [f32; SHARE];
/// Where a row is in the three slower dimensions, slowest first.
pub type Coordinates = [u32; 3];

/// A divisor, as a multiplication and a shift. A GPU has no instruction that divides integers.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Divisor {
    value: u32,
    multiplier: u32,
    shift: u32,
}

impl Divisor {
    /// For a `value` from 1 to 2³¹ − 1.
    pub fn new(value: u32) -> Self {
        let power = value.next_power_of_two();
        // The reciprocal has 33 bits. The first is always set, and `divide` adds its part by itself.
        let multiplier = (u64::from(power - value) << 32) / u64::from(value) + 1;
        Self { value, multiplier: multiplier as u32, shift: power.ilog2() }
    }

    /// What it divides by.
    pub fn get(self) -> u32 {
        self.value
    }

    /// The quotient and the remainder of a number below 2³¹.
    pub fn divide(self, number: u32) -> (u32, u32) {
        let high = ((u64::from(number) * u64::from(self.multiplier)) >> 32) as u32;
        let quotient = (high + number) >> self.shift;
        (quotient, number - quotient * self.value)
    }
}

/// The shape that a launch covers, none of it empty.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Plan {
    /// The values in a row.
    pub columns: u64,
    /// The rows in all dimensions together.
    pub rows: u32,
    /// The extents of the second and third dimensions.
    pub extents: [Divisor; 2],
    /// The blocks that split a row among them.
    pub parts: Divisor,
}

impl Plan {
    /// The coordinates of the row with this number.
    pub fn coordinates(self, row: u32) -> Coordinates {
        let (rest, third) = self.extents[1].divide(row);
        let (first, second) = self.extents[0].divide(rest);
        [first, second, third]
    }

    /// The calling thread's row and share, where each chunk has a team of its own.
    pub fn share<A: Access>(self) -> (Coordinates, Share<A>) {
        let (group, chunk) = self.parts.divide(block_idx_x());
        let row = self.row_of::<A, true>(group);
        (row.at, row.share(chunk as usize))
    }

    /// The calling thread's row, where one team takes all of it.
    pub fn row<A: Access, const FITS: bool>(self) -> Row<A, FITS> {
        self.row_of(block_idx_x())
    }

    fn row_of<A: Access, const FITS: bool>(self, group: u32) -> Row<A, FITS> {
        // Teams past the end still have shuffles to attend, so they get an empty copy of the last row.
        let row = group * block_dim_y() + thread_idx_y();
        let (at, exists) = (self.coordinates(row.min(self.rows - 1)), row < self.rows);
        Row { at, columns: self.columns as usize, exists, access: PhantomData }
    }
}

/// The columns of a row that one thread owns.
#[derive(Clone, Copy)]
pub struct Share<A> {
    first: usize,
    step: u32,
    room: u32,
    access: PhantomData<A>,
}

impl<A: Access> Share<A> {
    /// Pieces that start `step` columns apart, from `first` on for as long as they start within `room`.
    pub fn new(first: usize, step: u32, room: u32) -> Self {
        Self { first, step, room, access: PhantomData }
    }

    /// Whether value `index` of the share exists.
    pub fn has(self, index: usize) -> bool {
        (index / A::PIECE) as u32 * self.step < self.room
    }

    /// The column of value `index`.
    pub fn column(self, index: usize) -> usize {
        self.first + ((index / A::PIECE) as u32 * self.step) as usize + index % A::PIECE
    }

    /// The index of the first value of each piece, whether or not it exists.
    pub fn starts() -> impl Iterator<Item = usize> {
        (0..SHARE / A::PIECE).map(|piece| piece * A::PIECE)
    }
}

/// A row that one team goes over several times. If it `FITS` in one chunk, it stays in registers.
#[derive(Clone, Copy)]
pub struct Row<A, const FITS: bool> {
    /// Which row it is.
    pub at: Coordinates,
    columns: usize,
    exists: bool,
    access: PhantomData<A>,
}

impl<A: Access, const FITS: bool> Row<A, FITS> {
    /// The threads that share it: a power of two of a warp's lanes, or else whole warps.
    fn team(self) -> u32 {
        if FITS { block_dim_x() } else { MAX_TEAM }
    }

    /// The calling thread's share of `chunk`.
    pub fn share(self, chunk: usize) -> Share<A> {
        let (width, piece) = (self.team() as usize * SHARE, A::PIECE as u32);
        let (start, ours) = (chunk * width, thread_idx_x() * piece);
        let filled = if self.exists { (self.columns - start).min(width) as u32 } else { 0 };
        Share::new(start + ours as usize, self.team() * piece, filled.saturating_sub(ours))
    }

    /// The calling thread's share of each chunk.
    pub fn shares(self) -> impl Iterator<Item = Share<A>> {
        let chunks = if FITS { 1 } else { self.columns.div_ceil(MAX_TEAM as usize * SHARE) };
        (0..chunks).map(move |chunk| self.share(chunk))
    }

    /// `compute`, but run just once, here and now, if the row fits.
    pub fn keep<T: Copy>(self, compute: impl Fn(Share<A>) -> T) -> impl Fn(Share<A>) -> T {
        self.keep_if(true, compute)
    }

    /// [`keep`](Self::keep), for what is worth its registers only if there is `room`.
    pub fn keep_if<T: Copy>(
        self,
        room: bool,
        compute: impl Fn(Share<A>) -> T,
    ) -> impl Fn(Share<A>) -> T {
        let kept = (FITS && room).then(|| compute(self.share(0)));
        move |share| kept.unwrap_or_else(|| compute(share))
    }

    /// Whether something `holds` for any row that [reduces](Self::reduce) in step with this one. The whole
    /// block must call it, and the threads of a team must agree.
    #[track_caller]
    pub fn any_in_step(self, holds: bool) -> bool {
        if self.team() < warp::SIZE {
            warp::ballot(holds) != 0
        } else if FITS && block_dim_y() > 1 {
            sync_threads_or(holds)
        } else {
            holds
        }
    }

    /// Combines the whole row, in a fixed order, for each of `K` quantities. The team's threads all get
    /// the results. The whole block must call it, each time with `K` × [`SCRATCH`] f32s of its own.
    #[track_caller]
    pub fn reduce<const K: usize>(
        self,
        scratch: Shared<f32>,
        neutral: f32,
        combine: impl Fn(f32, f32) -> f32,
        quantities: impl Fn(Share<A>) -> [Values; K],
    ) -> [f32; K] {
        let mut totals = [neutral; K];
        for share in self.shares() {
            let quantities = quantities(share);
            for k in 0..K {
                for i in Share::<A>::starts() {
                    let rest = &quantities[k][i + 1..i + A::PIECE];
                    let piece = rest.iter().copied().fold(quantities[k][i], &combine);
                    totals[k] = if share.has(i) { combine(totals[k], piece) } else { totals[k] };
                }
            }
        }

        if self.team() < warp::SIZE {
            for step in 0..self.team().trailing_zeros() {
                totals = totals.map(|total| combine(total, warp::shuffle_xor(total, 1 << step)));
            }
            return totals;
        }
        // Each warp leaves its total in shared memory, and then each combines all those of its team.
        let (warps, lane) = (self.team() / warp::SIZE, warp::lane_id() % MAX_WARPS);
        let slots = |k: usize| scratch.offset(thread_idx_y() * warps).offset(k * SCRATCH);
        totals = totals.map(|total| warp::reduce::<{ warp::SIZE }, _>(total, &combine));
        if warp::lane_id() == 0 {
            (0..K).for_each(|k| slots(k).store(thread_idx_x() / warp::SIZE, totals[k]));
        }
        sync_threads();
        let of_warps: [f32; K] =
            from_fn(|k| if lane < warps { slots(k).load(lane) } else { neutral });
        of_warps.map(|total| warp::reduce::<MAX_WARPS, _>(total, &combine))
    }
}
