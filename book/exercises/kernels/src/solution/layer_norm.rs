//! Subtracting first makes the squares small, so nothing cancels.
//!
//! The two reductions have a scratch each. With a single one, a warp could store its sum of squares while
//! another was still loading the first sums, and it would take a third barrier to prevent that.

use core::array::from_fn;

use simt::approx::rsqrt;
use simt::{Global, GlobalMut, Shared, kernel, shared_array, thread, warp};

const THREADS: u32 = 256;
const WARPS: u32 = THREADS / warp::SIZE;
const ITEMS: usize = 4;

/// `y = (x − mean) / √(variance + epsilon)`, for rows of at most 1024 `columns`. It is launched as a block of
/// 256 threads for each row.
#[kernel]
pub fn layer_norm(x: Global<f32>, y: GlobalMut<f32>, columns: u32, epsilon: f32) {
    let scratch = shared_array::<f32, { 2 * WARPS as usize }>();
    let start = thread::block_idx_x() * columns;
    let column = |i: usize| i as u32 * THREADS + thread::thread_idx_x();
    let items: [f32; ITEMS] =
        from_fn(|i| if column(i) < columns { x.load(start + column(i)) } else { 0.0 });

    let mean = block_sum(items.iter().sum(), scratch) / columns as f32;
    let distances: [f32; ITEMS] =
        from_fn(|i| if column(i) < columns { items[i] - mean } else { 0.0 });
    let squares = distances.iter().map(|distance| distance * distance).sum();
    let variance = block_sum(squares, scratch.offset(WARPS)) / columns as f32;

    let factor = rsqrt(variance + epsilon);
    for i in 0..ITEMS {
        if column(i) < columns {
            y.store(start + column(i), distances[i] * factor);
        }
    }
}

fn block_sum(value: f32, scratch: Shared<f32>) -> f32 {
    let warp_sum = warp::sum(value);
    if warp::lane_id() == 0 {
        scratch.store(warp::warp_id(), warp_sum);
    }
    thread::sync_threads();
    (0..WARPS).map(|warp| scratch.load(warp)).sum()
}
