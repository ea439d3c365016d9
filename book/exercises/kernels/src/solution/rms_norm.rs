//! The array has a constant length and constant indices, so it is four registers. A zero adds nothing to a
//! sum of squares, so only the loads and the stores need a test.
//!
//! After the barrier every thread adds up the eight sums for itself. That is cheaper than having one thread
//! do it and a second barrier to tell the others.

use core::array::from_fn;

use simt::approx::rsqrt;
use simt::{Global, GlobalMut, kernel, shared_array, thread, warp};

const THREADS: u32 = 256;
const WARPS: u32 = THREADS / warp::SIZE;
const ITEMS: usize = 4;

/// `y = x / √(mean(x²) + epsilon) · gain`, for rows of at most 1024 `columns`. It is launched as a block of
/// 256 threads for each row.
#[kernel]
pub fn rms_norm(x: Global<f32>, gain: Global<f32>, y: GlobalMut<f32>, columns: u32, epsilon: f32) {
    let warp_sums = shared_array::<f32, { WARPS as usize }>();
    let start = thread::block_idx_x() * columns;
    let column = |i: usize| i as u32 * THREADS + thread::thread_idx_x();
    let items: [f32; ITEMS] =
        from_fn(|i| if column(i) < columns { x.load(start + column(i)) } else { 0.0 });

    let warp_sum = warp::sum(items.iter().map(|item| item * item).sum::<f32>());
    if warp::lane_id() == 0 {
        warp_sums.store(warp::warp_id(), warp_sum);
    }
    thread::sync_threads();
    let squares: f32 = (0..WARPS).map(|warp| warp_sums.load(warp)).sum();

    let factor = rsqrt(squares / columns as f32 + epsilon);
    for i in 0..ITEMS {
        if column(i) < columns {
            y.store(start + column(i), items[i] * factor * gain.load(column(i)));
        }
    }
}
