//! A barrier parts the writes from the reads.

use simt::{Global, GlobalMut, kernel, shared_array, thread};

const THREADS: u32 = 128;

/// Reverses 128 values. Launch one block, with a thread for each.
#[kernel]
pub fn reverse(x: Global<f32>, y: GlobalMut<f32>) {
    let staged = shared_array::<f32, { THREADS as usize }>();
    let own = thread::thread_idx_x();
    staged.store(own, x.load(own));
    thread::sync_threads();
    y.store(own, staged.load(THREADS - 1 - own));
}
