//! The softmax of each row of `x[rows, columns]`, as a ladder. A block owns a row, as in [`sum`](super::sum).
//!
//! | Kernel | Idea | Reads the row |
//! |---|---|---|
//! | [`softmax_passes`] | Find the largest value, then the total, then the results. | three times |
//! | [`softmax_online`] | Correct the total whenever the largest value changes. | twice |
//! | [`softmax_registers`] | Keep the row in registers. | once |
//!
//! The top rung is `rowwise::softmax`.

use core::array::from_fn;

use simt::approx::exp;
use simt::{Global, GlobalMut, kernel, shared_array, thread};

use super::sum::{THREADS, WARPS, block_reduce, own_columns};

/// The values that a thread of [`softmax_registers`] keeps.
const ITEMS: usize = 16;
/// The longest row that [`softmax_registers`] takes.
pub const MOST_COLUMNS: u32 = THREADS * ITEMS as u32;

// ANCHOR: passes
/// Launch a block for each row.
#[kernel(max_threads = THREADS)]
pub fn softmax_passes(x: Global<f32>, y: GlobalMut<f32>, columns: u32) {
    let scratch = shared_array::<f32, { 2 * WARPS as usize }>();
    let start = thread::block_idx_x() * columns;
    let (x, y) = (x.offset(start), y.offset(start));

    let own_largest = own_columns(columns).map(|i| x.load(i)).fold(f32::MIN, f32::max);
    let largest = block_reduce(own_largest, scratch, f32::max);

    let own_total = own_columns(columns).map(|i| exp(x.load(i) - largest)).sum();
    let total = block_reduce(own_total, scratch.offset(WARPS), |a, b| a + b);

    for i in own_columns(columns) {
        y.store(i, exp(x.load(i) - largest) / total);
    }
}
// ANCHOR_END: passes

// ANCHOR: online
/// Launch a block for each row.
#[kernel(max_threads = THREADS)]
pub fn softmax_online(x: Global<f32>, y: GlobalMut<f32>, columns: u32) {
    let scratch = shared_array::<f32, { 2 * WARPS as usize }>();
    let start = thread::block_idx_x() * columns;
    let (x, y) = (x.offset(start), y.offset(start));

    let (mut own_largest, mut own_total) = (f32::MIN, 0.0);
    for i in own_columns(columns) {
        let value = x.load(i);
        let raised = own_largest.max(value);
        own_total = own_total * exp(own_largest - raised) + exp(value - raised);
        own_largest = raised;
    }
    let largest = block_reduce(own_largest, scratch, f32::max);
    let corrected = own_total * exp(own_largest - largest);
    let total = block_reduce(corrected, scratch.offset(WARPS), |a, b| a + b);

    for i in own_columns(columns) {
        y.store(i, exp(x.load(i) - largest) / total);
    }
}
// ANCHOR_END: online

// ANCHOR: registers
/// Launch a block for each row, which has at most [`MOST_COLUMNS`].
#[kernel(max_threads = THREADS)]
pub fn softmax_registers(x: Global<f32>, y: GlobalMut<f32>, columns: u32) {
    let scratch = shared_array::<f32, { 2 * WARPS as usize }>();
    let start = thread::block_idx_x() * columns;
    let (x, y) = (x.offset(start), y.offset(start));
    let column = |item: usize| item as u32 * THREADS + thread::thread_idx_x();

    // Past the end of the row stands −∞, whose weight is zero.
    let items: [f32; ITEMS] =
        from_fn(
            |item| if column(item) < columns { x.load(column(item)) } else { f32::NEG_INFINITY },
        );
    let own_largest = items.iter().copied().fold(f32::MIN, f32::max);
    let largest = block_reduce(own_largest, scratch, f32::max);

    let weights = items.map(|value| exp(value - largest));
    let total = block_reduce(weights.iter().sum(), scratch.offset(WARPS), |a, b| a + b);

    let factor = 1.0 / total;
    for item in 0..ITEMS {
        if column(item) < columns {
            y.store(column(item), weights[item] * factor);
        }
    }
}
// ANCHOR_END: registers
