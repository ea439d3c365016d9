//! Which index writes a row that several of a batch name: the last, whatever order threads run in.
//!
//! Among a few indices, each thread looks through those after its own. Among a prompt's, which nearly always ascend, each block
//! first checks for that. Many more first *claim* their rows in a hash table, with linear probing. One with a slot for each row would be simpler, but a transposed cache has far more rows
//! than indices.

use simt::thread::{
    block_dim_x, block_dim_y, block_idx_x, sync_threads, sync_threads_or, thread_idx_x,
    thread_idx_y,
};
use simt::{GlobalMut, Parameter, grid, kernel};

use super::indices::Indices;
use super::partition::Coordinates;
use crate::divisor::Divisor;

/// The most indices in a batch that need no claims.
pub const FEW: u32 = 64;
/// The same, if there is only one batch.
pub const MOST_UNCLAIMED: u32 = 512;
/// The threads of a block of [`claim_rows`].
pub const THREADS: u32 = 1024;

/// A hash table for each batch of indices. A slot is 0, or one more than the place of a row's last index.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Claims {
    /// Those of all batches.
    pub slots: GlobalMut<u32>,
    /// A batch has 2 to this power of slots, which is at least twice its indices; or 0 if those are not claimed.
    pub bits: u32,
    /// The indices in a batch, or 0 if they are absent.
    pub count: u32,
}

impl Claims {
    /// Claims that leave [`is_last`](Self::is_last) nothing to do, if the indices ascend. The whole block must call it.
    #[inline]
    #[must_use]
    pub fn unless_ascending(self, indices: Indices) -> Self {
        if self.bits != 0 || self.count <= FEW {
            return self;
        }
        let mut may_repeat = false;
        let (own, threads) =
            (thread_idx_y() * block_dim_x() + thread_idx_x(), block_dim_x() * block_dim_y());
        for first in (own..self.count).step_by(4 * threads as usize) {
            for i in 0..4 {
                let place = (first + i * threads).min(self.count - 2);
                may_repeat |= indices.get([0, 0, place]) >= indices.get([0, 0, place + 1]);
            }
        }
        Self { count: if sync_threads_or(may_repeat) { self.count } else { 0 }, ..self }
    }

    /// Whether the index `at` these coordinates is the last of its batch that names `row`.
    pub fn is_last(self, indices: Indices, at @ [a, b, own]: Coordinates, row: u32) -> bool {
        let names_row = |place| indices.get([a, b, place]) == row.into();
        if self.bits == 0 {
            // Without an early end, the loads don't wait for one another.
            let mut is_named_later = false;
            for place in own + 1..self.count {
                is_named_later |= names_row(place);
            }
            return !is_named_later;
        }
        let (slots, mut slot) = (self.of_batch(indices, at), self.first_slot(row));
        loop {
            let holder = slots.load(slot) - 1;
            if holder == own || names_row(holder) {
                return holder == own;
            }
            slot = self.next_slot(slot);
        }
    }

    fn claim(self, indices: Indices, at @ [a, b, own]: Coordinates, row: u32) {
        let (slots, mut slot) = (self.of_batch(indices, at), self.first_slot(row));
        loop {
            let holder = slots.atomic_cas(slot, 0, own + 1);
            if holder == 0 {
                return;
            }
            if indices.get([a, b, holder - 1]) == row.into() {
                slots.atomic_max(slot, own + 1);
                return;
            }
            slot = self.next_slot(slot);
        }
    }

    fn of_batch(self, indices: Indices, at: Coordinates) -> GlobalMut<u32> {
        let [outer, inner, _] = indices.numbers.extents;
        let batch = outer.remainder(at[0]) * inner.get() + inner.remainder(at[1]);
        self.slots.offset((batch as usize) << self.bits)
    }

    fn first_slot(self, row: u32) -> u32 {
        /// Multiples of 2³² over the golden ratio spread evenly spaced rows over the top bits.
        const SPREAD: u32 = 0x9E37_79B9;
        row.wrapping_mul(SPREAD) >> (u32::BITS - self.bits)
    }

    fn next_slot(self, slot: u32) -> u32 {
        let last_slot = u32::MAX >> (u32::BITS - self.bits);
        slot.wrapping_add(1) & last_slot
    }
}

/// Empties the tables if it `clears`, and then fills them if it `fills`. It takes a single block for each
/// batch to do both in one launch.
#[kernel(max_threads = THREADS)]
pub fn claim_rows(
    indices: Indices,
    claims: Claims,
    blocks_per_batch: Divisor,
    clears: u32,
    fills: u32,
) {
    grid::allow_next();
    let (batch, block) = blocks_per_batch.divide(block_idx_x());
    let (a, b) = indices.numbers.extents[1].divide(batch);
    let first = (block * block_dim_x() + thread_idx_x()) as usize;
    let stride = (blocks_per_batch.get() * block_dim_x()) as usize;
    let grid_stride_loop =
        |end| (0..).map(|pass| first + pass * stride).take_while(move |&i| i < end);
    grid::wait_for_previous();

    if clears != 0 {
        let slots = claims.of_batch(indices, [a, b, 0]);
        for slot in grid_stride_loop(1 << claims.bits) {
            slots.store(slot, 0);
        }
        sync_threads();
    }
    if fills != 0 {
        for place in grid_stride_loop(claims.count as usize) {
            let at = [a, b, place as u32];
            if let Some(row) = indices.row_of(indices.get(at)) {
                claims.claim(indices, at, row);
            }
        }
    }
}
