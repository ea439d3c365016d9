//! Adds up the parts of a [split-K](crate::matmul::schedule::split_k) GEMV's sums: first those of a thread block's
//! warps, and then, in whichever block ends last, those of the slices. The order is fixed, and so are the bits.
//!
//! Sums stay as they are in registers, `[fragment][lane][4]`. A warp takes one fragment of some row groups.

use core::array::from_fn;

use bytemuck::Zeroable;
use simt::tensor::{Accumulator, AccumulatorTile, Position};
use simt::{GlobalMut, Parameter, Shared, fma, grid, thread, warp};

use super::Epilogue;
use crate::formats::layout::GROUP_ROWS;
use crate::matmul::FRAGMENT_TOKENS;
use crate::matmul::prologue::norm::RmsNorm;
use crate::matmul::prologue::staged::{MOST_TOKENS, Squares, Staged};
use crate::matmul::schedule::split_k::{BlockWork, SplitK};

/// The bytes of a row group's sums.
pub const fn group_bytes(fragments: u32) -> u32 {
    fragments * warp::SIZE * size_of::<Accumulator>() as u32
}

/// The bytes that a block leaves for the last of its slices: its tokens' squares, and then its sums.
pub const fn partial_bytes(groups: u32, fragments: u32) -> u32 {
    MOST_TOKENS * size_of::<Squares>() as u32 + groups * group_bytes(fragments)
}

/// Where the blocks of different slices meet. With one slice it isn't used.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Partials {
    /// [`partial_bytes`] for each block.
    pub bytes: GlobalMut<u8>,
    /// A zero for each block of one slice.
    pub counters: GlobalMut<u32>,
}

/// The sums of a block's warps, in shared memory.
#[derive(Clone, Copy)]
pub struct BlockSums<const FRAGMENTS: usize> {
    /// For each row group, those of the warp that has its last tile.
    pub of_groups: Shared<u8>,
    /// For each warp whose stripe ends inside a row group, those of that group.
    pub of_warps: Shared<u8>,
    /// The bytes from one warp's to the next's.
    pub warp_stride: u32,
}

/// What the epilogue has to know of the rest of the kernel.
#[derive(Clone, Copy)]
pub struct Context {
    /// Of the whole grid.
    pub schedule: SplitK,
    /// Of this block.
    pub work: BlockWork,
    /// Its activations.
    pub staged: Staged,
    /// Their norm, which is over `columns`.
    pub norm: RmsNorm,
    /// K.
    pub columns: u32,
    /// What the sums have to be multiplied by for the weights' sake.
    pub weights_factor: f32,
}

impl<const FRAGMENTS: usize> BlockSums<FRAGMENTS> {
    /// Keeps the sums with which a warp has come to the end of a row group.
    pub fn finish_group(self, own_group: u32, sums: &AccumulatorTile<FRAGMENTS>) {
        Self::store(self.of_groups.offset(own_group * group_bytes(FRAGMENTS as u32)), sums);
    }

    /// Keeps those with which it has come to the end of its stripe.
    pub fn finish_stripe(self, warp: u32, sums: &AccumulatorTile<FRAGMENTS>) {
        Self::store(self.of_warps.offset(warp * self.warp_stride), sums);
    }

    fn store(place: Shared<u8>, sums: &AccumulatorTile<FRAGMENTS>) {
        for fragment in 0..FRAGMENTS {
            place.cast().store_vector(own_place(fragment as u32), sums[fragment]);
        }
    }

    fn total(self, work: BlockWork, own_group: u32, fragment: u32) -> Accumulator {
        let load = |place: Shared<u8>| place.cast().load_vector(own_place(fragment));
        let mut total: Accumulator =
            load(self.of_groups.offset(own_group * group_bytes(FRAGMENTS as u32)));
        for warp in work.warps_that_end_in(own_group) {
            let part: Accumulator = load(self.of_warps.offset(warp * self.warp_stride));
            total = from_fn(|i| total[i] + part[i]);
        }
        total
    }

    /// The block finishes and stores its sums, or leaves that to the last of its slices.
    #[inline(always)]
    pub fn store_all(self, y: Epilogue, partials: Partials, context: Context) {
        let Context { schedule, work, staged, norm, columns, weights_factor } = context;
        let (warp, warps) = (warp::broadcast_warp_id(), thread::block_dim_x() / warp::SIZE);
        let (fragment, first_turn) = (warp % FRAGMENTS as u32, warp / FRAGMENTS as u32);
        let turns_apart = warps / FRAGMENTS as u32;
        let token = fragment * FRAGMENT_TOKENS + Position::first_column();
        let factors = [token, token + 1].map(|token| staged.factor(token) * weights_factor);
        let mut squares = [token, token + 1].map(|token| staged.squares(token));
        thread::sync_threads();
        let of_block = |own_group: u32| -> Accumulator {
            let total = self.total(work, own_group, fragment);
            from_fn(|i| total[i] * factors[i % 2])
        };

        let slices = Slices::<FRAGMENTS>::new(partials, schedule, work, fragment);
        if slices.count > 1 {
            if first_turn == 0 && Position::row_in_half(0) == 0 {
                slices.squares(work.slice).store_vector(token, squares);
            }
            let mut own_group = first_turn;
            while own_group < work.groups.count {
                slices.sums(work.slice, own_group).store_vector(0_u32, of_block(own_group));
                own_group += turns_apart;
            }
            if !grid::is_last_to_arrive(slices.counter, slices.count) {
                return;
            }
            if norm.is_present() {
                squares = slices.merge_squares(token);
            }
        }

        let normalizers = squares.map(|squares| squares.normalizer(norm, columns));
        let finished = |own_group: u32| -> Accumulator {
            let sums = match slices.count {
                1 => of_block(own_group),
                _ => slices.add_up(own_group, token, norm.is_present().then_some(squares)),
            };
            from_fn(|i| sums[i] * normalizers[i % 2])
        };
        let (matrices, first_token) = (work.groups.matrices, thread::block_idx_y() * schedule.tokens);
        let mut own_group = first_turn * matrices;
        while own_group < work.groups.count {
            let sums = finished(own_group);
            let ups = if matrices == 2 { finished(own_group + 1) } else { [1.0; 4] };
            let (_, row_group) = work.groups.find(own_group);
            if token < schedule.tokens && y.is_for_tensor_cores(row_group) {
                y.store_gated(sums, ups, |i| {
                    let row = row_group * GROUP_ROWS + Position::row_in_half(i / 2);
                    (first_token + token + i as u32 % 2, row as usize)
                });
            }
            own_group += turns_apart * matrices;
        }
    }
}

/// Where this lane's sums of a fragment are among the f32s of a row group.
#[inline]
fn own_place(fragment: u32) -> u32 {
    4 * (fragment * warp::SIZE + warp::lane_id())
}

/// What the blocks with the same row groups leave for the last of them, as a warp with one fragment sees it.
#[derive(Clone, Copy)]
struct Slices<const FRAGMENTS: usize> {
    first: GlobalMut<u8>,
    bytes_each: u32,
    count: u32,
    counter: GlobalMut<u32>,
    fragment: u32,
}

impl<const FRAGMENTS: usize> Slices<FRAGMENTS> {
    fn new(partials: Partials, schedule: SplitK, work: BlockWork, fragment: u32) -> Self {
        let count = schedule.slices.get();
        let bytes_each = partial_bytes(schedule.most_groups, FRAGMENTS as u32);
        let index = thread::block_idx_y() as usize * schedule.row_blocks as usize + work.row_block as usize;
        let first = partials.bytes.offset(index * count as usize * bytes_each as usize);
        Self { first, bytes_each, count, counter: partials.counters.offset(index), fragment }
    }

    fn squares(self, slice: u32) -> GlobalMut<Squares> {
        self.first.offset(slice as usize * self.bytes_each as usize).cast()
    }

    fn sums(self, slice: u32, own_group: u32) -> GlobalMut<f32> {
        let group = self.squares(slice).cast::<u8>().offset(partial_bytes(own_group, FRAGMENTS as u32));
        group.cast().offset(own_place(self.fragment))
    }

    /// Calls `add` with what `load` gives for each slice in turn.
    #[inline(always)]
    fn for_each<T: Copy + Zeroable>(self, load: impl Fn(u32) -> T, mut add: impl FnMut(u32, T)) {
        /// Everything else waits for these loads, so this many are under way at a time.
        const AT_ONCE: usize = 8;
        let mut first = 0;
        while first < self.count {
            let exists = |i: usize| first + (i as u32) < self.count;
            let loaded: [T; AT_ONCE] =
                from_fn(|i| if exists(i) { load(first + i as u32) } else { T::zeroed() });
            for i in 0..AT_ONCE {
                if exists(i) {
                    add(first + i as u32, loaded[i]);
                }
            }
            first += AT_ONCE as u32;
        }
    }

    /// Those of all of `token`, and of the next.
    #[inline(always)]
    fn merge_squares(self, token: u32) -> [Squares; 2] {
        let mut merged = [Squares { exponent: -126, sum: 0.0 }; 2];
        self.for_each(
            |slice| self.squares(slice).load_vector::<2>(token),
            |_, part| merged = from_fn(|i| merged[i].merge(part[i])),
        );
        merged
    }

    /// With a norm, each slice's sums are first brought to the unit of the `merged` squares.
    #[inline(always)]
    fn add_up(self, own_group: u32, token: u32, merged: Option<[Squares; 2]>) -> Accumulator {
        let mut total = [0.0; 4];
        self.for_each(
            |slice| self.sums(slice, own_group).load_vector::<4>(0_u32),
            |slice, part| {
                let factors = merged.map_or([1.0; 2], |merged| {
                    let own = self.squares(slice).load_vector::<2>(token);
                    from_fn(|i| own[i].rescale_to(merged[i]))
                });
                total = from_fn(|i| fma(part[i], factors[i % 2], total[i]));
            },
        );
        total
    }
}
