//! Which thread owns which values.
//!
//! A team takes a *chunk* of a row: 16 values for each of its threads. A thread's share comes in pieces
//! of `N` values, and the pieces of neighbouring threads lie side by side, so accesses are coalesced.
//! For a team of four:
//!
//! ```text
//! N = 8   |t0......|t1......|t2......|t3......|t0......|t1......|t2......|t3......|  the next chunk ...
//! N = 1   |t0|t1|t2|t3|t0|t1|t2|t3|t0| ...
//! ```
//!
//! A team extends along a block's x, and a block has several along y if they are small.

use core::array::from_fn;

use bytemuck::{Pod, Zeroable};
use simt::thread::{
    block_dim_x, block_dim_y, block_idx_x, sync_threads, thread_idx_x, thread_idx_y,
};
use simt::{Parameter, Shared, warp};

/// The values in a thread's share.
pub const SHARE: usize = 16;
/// The values in a piece, where alignment allows more than one.
pub const VECTOR: usize = 8;
/// The threads of a block, unless one team needs more.
pub const THREADS: u32 = 128;
/// The threads of the largest team.
pub const MAX_TEAM: u32 = 1024;
/// The f32s of shared memory that a block needs to [reduce](Row::reduce) one value.
pub const SCRATCH: usize = (MAX_TEAM / warp::SIZE) as usize;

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
        let shift = 31 + value.next_power_of_two().ilog2();
        Self { value, multiplier: (1_u64 << shift).div_ceil(value.into()) as u32, shift }
    }

    /// What it divides by.
    pub fn get(self) -> u32 {
        self.value
    }

    /// The quotient and the remainder of a number below 2³¹.
    pub fn divide(self, number: u32) -> (u32, u32) {
        let quotient = ((u64::from(number) * u64::from(self.multiplier)) >> self.shift) as u32;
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
    pub fn share<const N: usize>(self) -> (Coordinates, Share<N>) {
        let (group, chunk) = self.parts.divide(block_idx_x());
        let row = self.row_of::<N, true>(group);
        (row.at, row.share(chunk as usize))
    }

    /// The calling thread's row, where one team takes all of it.
    pub fn row<const N: usize, const FITS: bool>(self) -> Row<N, FITS> {
        self.row_of(block_idx_x())
    }

    fn row_of<const N: usize, const FITS: bool>(self, group: u32) -> Row<N, FITS> {
        // Teams past the end still have shuffles to attend, so they get an empty copy of the last row.
        let row = group * block_dim_y() + thread_idx_y();
        let columns = if row < self.rows { self.columns as usize } else { 0 };
        Row { at: self.coordinates(row.min(self.rows - 1)), columns }
    }
}

/// The columns of a row that one thread owns, in pieces of `N`.
#[derive(Clone, Copy)]
pub struct Share<const N: usize> {
    /// The first column of the first piece.
    pub first: usize,
    /// The columns from one piece to the next.
    pub step: u32,
    /// Pieces exist only within this many columns of `first`.
    pub room: u32,
}

impl<const N: usize> Share<N> {
    /// The pieces in a whole share.
    pub const PIECES: usize = SHARE / N;

    /// Whether value `index` of the share exists.
    pub fn has(self, index: usize) -> bool {
        (index / N) as u32 * self.step < self.room
    }

    /// The column of value `index`.
    pub fn column(self, index: usize) -> usize {
        self.first + ((index / N) as u32 * self.step) as usize + index % N
    }
}

/// A row that one team goes over several times. If it `FITS` in one chunk, it stays in registers.
#[derive(Clone, Copy)]
pub struct Row<const N: usize, const FITS: bool> {
    /// Which row it is.
    pub at: Coordinates,
    columns: usize,
}

impl<const N: usize, const FITS: bool> Row<N, FITS> {
    /// The calling thread's share of `chunk`.
    pub fn share(self, chunk: usize) -> Share<N> {
        let first = chunk * (block_dim_x() as usize * SHARE) + thread_idx_x() as usize * N;
        let room = self.columns.saturating_sub(first).min(u32::MAX as usize) as u32;
        Share { first, step: block_dim_x() * N as u32, room }
    }

    /// The calling thread's share of each chunk.
    pub fn shares(self) -> impl Iterator<Item = Share<N>> {
        let chunks = if FITS { 1 } else { self.columns.div_ceil(MAX_TEAM as usize * SHARE) };
        (0..chunks).map(move |chunk| self.share(chunk))
    }

    /// `compute`, but run just once, here and now, if the row fits.
    pub fn keep<T: Copy>(self, compute: impl Fn(Share<N>) -> T) -> impl Fn(Share<N>) -> T {
        let kept = FITS.then(|| compute(self.share(0)));
        move |share| kept.unwrap_or_else(|| compute(share))
    }

    /// Combines the whole row, in a fixed order, for each of `K` quantities. The team's threads all get
    /// the results. The whole block must call it, each time with `K` × [`SCRATCH`] f32s of its own.
    #[track_caller]
    pub fn reduce<const K: usize>(
        self,
        scratch: Shared<f32>,
        neutral: f32,
        combine: impl Fn(f32, f32) -> f32,
        quantities: impl Fn(Share<N>) -> [Values; K],
    ) -> [f32; K] {
        let mut totals = [neutral; K];
        for share in self.shares() {
            let quantities = quantities(share);
            for (k, piece) in (0..K).flat_map(|k| (0..SHARE / N).map(move |p| (k, p * N))) {
                let rest = &quantities[k][piece + 1..piece + N];
                let of_piece = rest.iter().copied().fold(quantities[k][piece], &combine);
                totals[k] = combine(totals[k], if share.has(piece) { of_piece } else { neutral });
            }
        }

        // A team is a power of two of a warp's lanes, or else whole warps.
        let (team, lane) = (block_dim_x(), warp::lane_id());
        let among_lanes = |mut totals: [f32; K]| {
            for distance in [1, 2, 4, 8, 16] {
                let others = totals.map(|total| warp::shuffle_xor(total, distance));
                if distance < team {
                    totals = from_fn(|k| combine(totals[k], others[k]));
                }
            }
            totals
        };
        totals = among_lanes(totals);
        if team <= warp::SIZE {
            return totals;
        }
        let warps = team / warp::SIZE;
        let slots = |k: usize| scratch.offset(thread_idx_y() * warps).offset(k * SCRATCH);
        if lane == 0 {
            (0..K).for_each(|k| slots(k).store(thread_idx_x() / warp::SIZE, totals[k]));
        }
        sync_threads();
        among_lanes(from_fn(|k| if lane < warps { slots(k).load(lane) } else { neutral }))
    }
}
