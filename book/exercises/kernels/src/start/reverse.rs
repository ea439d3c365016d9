//! Reverse an array in place, by way of shared memory. Try it without a barrier first, to see what the
//! simulator says. The spare threads must reach the barrier too.

use simt::{GlobalMut, kernel, shared_array, thread};

/// Reverses `count` values, which are at most 256. It is launched as one block of 256 threads.
#[kernel]
pub fn reverse(values: GlobalMut<f32>, count: u32) {
    // Your kernel goes here.
}
