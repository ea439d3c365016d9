//! Adds up the parts of a [split-K](crate::matmul::schedule::split_k) GEMV's sums: first those of a thread block's
//! warps, and then, in whichever block ends last, those of the slices. The order is fixed, and so are the bits.
//!
//! Sums stay as they are in registers, `[fragment][lane][4]`. A warp takes one fragment of some row groups.

use core::array::from_fn;

use simt::tensor::{Accumulator, AccumulatorTile, Position};
use simt::{GlobalMut, Parameter, Shared, approx, fma, grid, thread, warp};

use super::{Epilogue, Operands};
use crate::formats::layout::GROUP_ROWS;
use crate::matmul::FRAGMENT_TOKENS;
use crate::matmul::prologue::norm::{RmsNorm, Squares};
use crate::matmul::prologue::staged::{MOST_PIECES, Staged};
use crate::matmul::schedule::split_k::BlockWork;

/// The bytes of a row group's sums.
pub const fn group_bytes(fragments: u32) -> u32 {
    fragments * warp::SIZE * size_of::<Accumulator>() as u32
}

/// The bytes that a block leaves for the last of its slices: its tokens' squares, and then its sums.
pub const fn partial_bytes(groups: u32, fragments: u32) -> u32 {
    MOST_PIECES * size_of::<Squares>() as u32 + groups * group_bytes(fragments)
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
    /// What they are the sums of.
    pub work: BlockWork,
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

    fn total(self, own_group: u32, fragment: u32) -> Accumulator {
        let load = |place: Shared<u8>| place.cast().load_vector(own_place(fragment));
        let mut total: Accumulator =
            load(self.of_groups.offset(own_group * group_bytes(FRAGMENTS as u32)));
        for warp in self.work.warps_that_end_in(own_group) {
            let part: Accumulator = load(self.of_warps.offset(warp * self.warp_stride));
            total = from_fn(|i| total[i] + part[i]);
        }
        total
    }

    /// The block finishes and stores its sums, or leaves that to the last of its slices. They have yet to be multiplied by
    /// the factor of any `norm` of tokens of `columns`.
    #[inline(always)]
    pub fn store_all(
        self,
        y: Epilogue,
        partials: Partials,
        staged: Staged,
        norm: RmsNorm,
        columns: u32,
    ) {
        let (warp, warps) = (warp::broadcast_warp_id(), thread::block_dim_x() / warp::SIZE);
        let (fragment, first_turn) = (warp % FRAGMENTS as u32, warp / FRAGMENTS as u32);
        let (turns_apart, groups) = (warps / FRAGMENTS as u32, self.work.groups);
        let token = fragment * FRAGMENT_TOKENS + Position::first_column();
        let mut squares = norm.is_present().then(|| staged.squares(fragment));
        let slices = Slices::<FRAGMENTS>::new(partials, self.work, fragment);
        thread::sync_threads();

        let mut have_other_scales = false;
        if slices.count > 1 {
            if let Some(squares) =
                squares.filter(|_| first_turn == 0 && Position::row_in_half(0) == 0)
            {
                slices.squares(self.work.slice).store_vector(token, squares);
            }
            let mut own_group = first_turn;
            while own_group < groups.count {
                slices
                    .sums(self.work.slice, own_group)
                    .store_vector(0_u32, self.total(own_group, fragment));
                own_group += turns_apart;
            }
            if !grid::is_last_to_arrive(slices.counter, slices.count) {
                return;
            }
            squares = squares.map(|_| slices.merge_squares(token, &mut have_other_scales));
        }

        let normalizer = |squares: Squares| approx::rsqrt(norm.variance(squares, columns));
        let factors = squares.map_or([1.0; 2], |squares| squares.map(normalizer));
        let finished = |own_group: u32| -> Accumulator {
            let sums = match slices.count {
                1 => self.total(own_group, fragment),
                _ => slices.add_up(own_group, token, squares.filter(|_| have_other_scales)),
            };
            from_fn(|i| sums[i] * factors[i % 2])
        };
        let tokens = self.work.schedule.tokens;
        let mut own_group = first_turn * groups.matrices;
        while own_group < groups.count {
            let (_, row_group) = groups.find(own_group);
            let place = |i: usize| {
                let row = row_group * GROUP_ROWS + Position::row_in_half(i / 2);
                (thread::block_idx_y() * tokens + token + i as u32 % 2, row as usize)
            };
            if token < tokens && y.is_for_tensor_cores(row_group) {
                // Asked for first, they arrive together with the sums.
                let operands = if y.is_bare() { Operands::NEUTRAL } else { y.load_operands(place) };
                let sums = finished(own_group);
                let ups = if groups.matrices == 2 { finished(own_group + 1) } else { [1.0; 4] };
                y.store_with(sums, ups, operands, place);
            }
            own_group += turns_apart * groups.matrices;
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
    fn new(partials: Partials, work: BlockWork, fragment: u32) -> Self {
        let (schedule, count) = (work.schedule, work.schedule.slices.get());
        let bytes_each = partial_bytes(schedule.most_groups, FRAGMENTS as u32);
        let index = thread::block_idx_y() as usize * schedule.row_blocks.get() as usize
            + work.row_block as usize;
        let first = partials.bytes.offset(index * count as usize * bytes_each as usize);
        Self { first, bytes_each, count, counter: partials.counters.offset(index), fragment }
    }

    fn squares(self, slice: u32) -> GlobalMut<Squares> {
        self.first.offset(slice as usize * self.bytes_each as usize).cast()
    }

    fn sums(self, slice: u32, own_group: u32) -> GlobalMut<f32> {
        let group =
            self.squares(slice).cast::<u8>().offset(partial_bytes(own_group, FRAGMENTS as u32));
        group.cast().offset(own_place(self.fragment))
    }

    /// Those of all of `token`, and of the next. It also finds out whether some slices `have_other_scales` than they.
    fn merge_squares(self, token: u32, have_other_scales: &mut bool) -> [Squares; 2] {
        let mut merged = self.squares(0).load_vector::<2>(token);
        for slice in 1..self.count {
            let part = self.squares(slice).load_vector::<2>(token);
            *have_other_scales |= (0..2).any(|i| part[i].prescale != merged[i].prescale);
            merged = from_fn(|i| merged[i].merge(part[i]));
        }
        merged
    }

    /// The slices' sums, each brought to the scale of the `merged` squares if those are given.
    #[inline(always)]
    fn add_up(self, own_group: u32, token: u32, merged: Option<[Squares; 2]>) -> Accumulator {
        /// Everything else waits for these loads, so this many are under way at a time.
        const AT_ONCE: usize = 8;
        let (mut total, mut first) = ([0.0; 4], 0);
        let load = |slice: u32| self.sums(slice, own_group).load_vector::<4>(0_u32);
        while first < self.count {
            if let Some(merged) = merged {
                let (part, own) = (load(first), self.squares(first).load_vector::<2>(token));
                total = from_fn(|i| fma(part[i], own[i % 2].rescale_to(merged[i % 2]), total[i]));
                first += 1;
            } else {
                let or_zeros = |slice: u32| if slice < self.count { load(slice) } else { [0.0; 4] };
                let parts: [Accumulator; AT_ONCE] = from_fn(|i| or_zeros(first + i as u32));
                for part in &parts {
                    total = from_fn(|i| total[i] + part[i]);
                }
                first += AT_ONCE as u32;
            }
        }
        total
    }
}
