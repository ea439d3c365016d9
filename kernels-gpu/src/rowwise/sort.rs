//! The columns of each row in the order of their values: all of them, or the first few.
//!
//! A value and its column are sorted together, as one [`Key`]. No two keys of a row are equal, so ties and NaNs come out
//! the same on every path. A thread block sorts a *run* of them in shared memory. If a row has several runs,
//! neighbours are then merged until one is left:
//!
//! ```text
//! sort_runs    |2 7 9|1 4 8|0 5 6|3    |
//! merge_runs   |1 2 4 7 8 9|0 3 5 6    |
//! merge_runs   |0 1 2 3 4 5 6 7 8 9    |
//! ```
//!
//! If only the first `k` are wanted, no run needs more than its own first `k`.

use simt::space::Output;
use simt::{Global, GlobalMut, Parameter, dynamic_shared, grid, kernel, thread};

use super::operand::Array;
use super::partition::{Partition, THREADS};

/// The most keys that a block sorts.
pub const LONGEST_RUN: u32 = 2048;

/// A value's [`rank`] above its column. The least comes first.
pub type Key = u64;

/// Where `value` comes among all f32s, from the greatest or from the least. NaNs come last, and both zeros together.
#[inline]
pub fn rank(value: f32, is_descending: bool) -> u32 {
    const SIGN: u32 = 1 << 31;
    let bits = ((if is_descending { -value } else { value }) + 0.0).to_bits();
    // Negative floats count away from zero, and so the wrong way.
    let in_order = if bits & SIGN == 0 { bits | SIGN } else { !bits };
    if value.is_nan() { u32::MAX - 1 } else { in_order }
}

/// Where sorted runs go.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Sorted {
    /// Room for a key for each value, as `[row][column]`. A run starts where its values do.
    pub keys: GlobalMut<Key>,
    /// The columns go here instead, as I32s, once the whole row is one run.
    pub y: Array<Output>,
    /// How many of each run are wanted.
    pub wanted: u32,
}

impl Sorted {
    /// Writes the `key` that is at `place` in the run of `row` that has these `columns`, if it is wanted.
    #[inline]
    #[track_caller]
    fn store(
        self,
        partition: Partition,
        row: u32,
        columns: core::ops::Range<u32>,
        place: u32,
        key: Key,
    ) {
        if place >= self.wanted.min(columns.len() as u32) {
            return;
        }
        if columns.len() as u64 == partition.columns {
            self.y.row(partition.coordinates(row)).bytes.cast().store(place, key as u32);
        } else {
            self.keys
                .offset(row as usize * partition.columns as usize)
                .store(columns.start + place, key);
        }
    }
}

/// A bitonic sort. Launch a block for each run, with a power of two of threads, and two keys of shared memory for each.
#[kernel(max_threads = LONGEST_RUN / 2)]
pub fn sort_runs(x: Array, sorted: Sorted, partition: Partition, is_descending: u32) {
    grid::allow_next();
    let (row, run) = partition.blocks_per_row.divide(thread::block_idx_x());
    let (own, threads, keys) =
        (thread::thread_idx_x(), thread::block_dim_x(), dynamic_shared::<Key>());
    let columns = 2 * threads * run..(2 * threads * (run + 1)).min(partition.columns as u32);
    let x = x.row(partition.coordinates(row));
    grid::wait_for_previous();

    for place in [own, own + threads] {
        let column = columns.start + place;
        let key = || u64::from(rank(x.float(column), is_descending != 0)) << 32 | u64::from(column);
        keys.store(place, if column < columns.end { key() } else { Key::MAX });
    }
    // Each round makes sorted stretches of twice the length, which go up and down by turns.
    for round in 0..=threads.trailing_zeros() {
        for step in (0..=round).rev() {
            thread::sync_threads();
            let low = (own >> step << (step + 1)) + (own & ((1 << step) - 1));
            let (high, goes_up) = (low + (1 << step), own >> round & 1 == 0);
            let (first, second) = (keys.load(low), keys.load(high));
            if (first > second) == goes_up {
                keys.store(low, second);
                keys.store(high, first);
            }
        }
    }
    thread::sync_threads();
    for place in [own, own + threads] {
        sorted.store(partition, row, columns.clone(), place, keys.load(place));
    }
}

/// Merges each two neighbouring `runs` of `length`, which is a power of two. Launch a thread for each value.
///
/// A key ends up behind those that are before it in its own run, and those of the other run that are less.
#[kernel(max_threads = THREADS)]
pub fn merge_runs(runs: Global<Key>, length: u32, sorted: Sorted, partition: Partition) {
    grid::allow_next();
    let (row, block) = partition.blocks_per_row.divide(thread::block_idx_x());
    let (column, columns) = (block * THREADS + thread::thread_idx_x(), partition.columns as u32);
    let (runs, place) = (runs.offset(row as usize * columns as usize), column & (length - 1));
    grid::wait_for_previous();
    if column >= columns || place >= sorted.wanted {
        return;
    }

    let (key, own_start) = (runs.load(column), column - place);
    let other_start = own_start ^ length;
    let (mut less, mut unsure) =
        (0, columns.saturating_sub(other_start).min(length).min(sorted.wanted));
    while unsure > 0 {
        let half = unsure / 2;
        let is_less = runs.load(other_start + less + half) < key;
        (less, unsure) = if is_less { (less + half + 1, unsure - half - 1) } else { (less, half) };
    }
    let start = own_start.min(other_start);
    sorted.store(partition, row, start..(start + 2 * length).min(columns), place + less, key);
}
