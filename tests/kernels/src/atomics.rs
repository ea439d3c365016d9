//! Atomics, votes and scans.

use simt::space::Writable;
use simt::{Global, GlobalMut, Integer, View, kernel, shared_array, thread, warp};

/// The elements that [`every_atomic`] updates.
pub const CELLS: usize = 8;

fn update_each<T: Integer, S: Writable>(cells: View<T, S>, value: T) -> [T; 2] {
    cells.atomic_add(0_u32, value);
    cells.atomic_min(1_u32, value);
    cells.atomic_max(2_u32, value);
    cells.atomic_and(3_u32, value);
    cells.atomic_or(4_u32, value);
    cells.atomic_xor(5_u32, value);
    [cells.atomic_exchange(6_u32, value), cells.atomic_cas(7_u32, T::zeroed(), value)]
}

/// Each thread updates each cell with its value, by another atomic, and writes what its exchange and its
/// compare-and-swap found. With `in_shared`, for one block, the cells pass through shared memory.
#[kernel(T in [u32, i32, u64, i64])]
pub fn every_atomic<T: Integer>(
    values: Global<T>,
    cells: GlobalMut<T>,
    found: GlobalMut<[T; 2]>,
    in_shared: u32,
) {
    let (staged, own) = (shared_array::<T, CELLS>(), thread::index_1d());
    if in_shared == 0 {
        return found.store(own, update_each(cells, values.load(own)));
    }
    if own < CELLS {
        staged.store(own, cells.load(own));
    }
    thread::sync_threads();
    found.store(own, update_each(staged, values.load(own)));
    thread::sync_threads();
    if own < CELLS {
        cells.store(own, staged.load(own));
    }
}

/// Each thread puts its own index through the votes and the scans. Then one lane alone asks for its warp.
#[kernel]
pub fn votes_and_scans(output: GlobalMut<[u32; 5]>, warps: GlobalMut<u32>) {
    let own = thread::thread_idx_x();
    let results = [
        warp::any(own == 40).into(),
        warp::all(own != 40).into(),
        // This wraps around in every second lane.
        warp::inclusive_sum(own | 1 << 31) & !(1 << 31),
        warp::exclusive_sum(own),
        // This keeps the last value that isn't zero, so the order of its operands shows.
        warp::scan(own * u32::from(own % 8 == 3), |below, own| if own == 0 { below } else { own }),
    ];
    output.store(own, results);
    if warp::lane_id() == 5 {
        warps.store(warp::warp_id(), own);
    }
}

// ANCHOR: count
/// Adds the number of negative `values` to `total`. Launch a thread for each of the `count` values.
#[kernel]
pub fn count_negatives(values: Global<f32>, count: u32, total: GlobalMut<u32>) {
    let in_block = simt::shared_array::<u32, 1>();
    let (i, is_first) = (thread::index_1d(), thread::thread_idx_x() == 0);
    if is_first {
        in_block.store(0_u32, 0);
    }
    thread::sync_threads();
    if i < count as usize && values.load(i) < 0.0 {
        in_block.atomic_add(0_u32, 1);
    }
    thread::sync_threads();
    if is_first {
        total.atomic_add(0_u32, in_block.load(0_u32));
    }
}
// ANCHOR_END: count
