//! The sum of each row of `x[rows, columns]`, as a ladder.
//!
//! | Kernel | A row belongs to | Its threads' sums meet in |
//! |---|---|---|
//! | [`sum_serial`] | a thread | |
//! | [`sum_tree`] | a block | shared memory, with a barrier for each halving |
//! | [`sum_shuffle`] | a block | registers within a warp, and shared memory between warps |

use simt::{Global, GlobalMut, Shared, kernel, shared_array, thread, warp};

/// The threads of a block.
pub const THREADS: u32 = 256;
/// The warps of a block.
pub const WARPS: u32 = THREADS / warp::SIZE;

// ANCHOR: serial
/// Launch a thread for each row.
#[kernel(max_threads = THREADS)]
pub fn sum_serial(x: Global<f32>, sums: GlobalMut<f32>, rows: u32, columns: u32) {
    let row = thread::block_idx_x() * THREADS + thread::thread_idx_x();
    if row < rows {
        let mut sum = 0.0;
        for column in 0..columns {
            sum += x.load(row * columns + column);
        }
        sums.store(row, sum);
    }
}
// ANCHOR_END: serial

// ANCHOR: own
/// Every 256th column, from this thread's own on. The loads of a warp are then coalesced.
pub fn own_columns(columns: u32) -> impl Iterator<Item = u32> {
    (thread::thread_idx_x()..columns).step_by(THREADS as usize)
}
// ANCHOR_END: own

// ANCHOR: tree
/// Launch a block for each row.
#[kernel(max_threads = THREADS)]
pub fn sum_tree(x: Global<f32>, sums: GlobalMut<f32>, columns: u32) {
    let partials = shared_array::<f32, { THREADS as usize }>();
    let (row, own) = (thread::block_idx_x(), thread::thread_idx_x());
    let partial = own_columns(columns).map(|column| x.load(row * columns + column)).sum();
    partials.store(own, partial);

    let mut half = THREADS / 2;
    while half > 0 {
        thread::sync_threads();
        if own < half {
            partials.store(own, partials.load(own) + partials.load(own + half));
        }
        half /= 2;
    }
    if own == 0 {
        sums.store(row, partials.load(own));
    }
}
// ANCHOR_END: tree

// ANCHOR: shuffle
/// Launch a block for each row.
#[kernel(max_threads = THREADS)]
pub fn sum_shuffle(x: Global<f32>, sums: GlobalMut<f32>, columns: u32) {
    let (scratch, row) = (shared_array::<f32, { WARPS as usize }>(), thread::block_idx_x());
    let partial = own_columns(columns).map(|column| x.load(row * columns + column)).sum();
    let sum = block_reduce(partial, scratch, |a, b| a + b);
    if thread::thread_idx_x() == 0 {
        sums.store(row, sum);
    }
}

/// Combines the `value`s of a whole block, and gives every thread the result. `scratch` has a place for each
/// warp, and a second call needs a scratch of its own.
pub fn block_reduce(mut value: f32, scratch: Shared<f32>, combine: fn(f32, f32) -> f32) -> f32 {
    for round in 0..5 {
        value = combine(value, warp::shuffle_xor(value, 1 << round));
    }
    if warp::lane_id() == 0 {
        scratch.store(warp::warp_id(), value);
    }
    thread::sync_threads();
    let first = scratch.load(0_u32);
    (1..WARPS).fold(first, |so_far, warp| combine(so_far, scratch.load(warp)))
}
// ANCHOR_END: shuffle
