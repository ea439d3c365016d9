//! The barrier parts the writes from the reads. It must be outside the `if`: a barrier waits for the whole
//! block, so one that some threads skip never ends.
//!
//! A first attempt often begins with `if own >= count { return; }`. That is fine in a kernel without
//! barriers, and a mistake in every other.

use simt::{GlobalMut, kernel, shared_array, thread};

/// Reverses `count` values, which are at most 256. It is launched as one block of 256 threads.
#[kernel]
pub fn reverse(values: GlobalMut<f32>, count: u32) {
    let staged = shared_array::<f32, 256>();
    let own = thread::thread_idx_x();
    if own < count {
        staged.store(own, values.load(own));
    }
    thread::sync_threads();
    if own < count {
        values.store(own, staged.load(count - 1 - own));
    }
}
