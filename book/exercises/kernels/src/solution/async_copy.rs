//! Each thread waits for its own copies, and the barrier then tells the others.

use simt::{Global, GlobalMut, async_copy, kernel, shared_array, thread};

const THREADS: u32 = 64;

/// Reverses 256 values. Launch one block of 64 threads.
#[kernel(tier = Sm80)]
pub fn async_copy(x: Global<f32>, y: GlobalMut<f32>) {
    let staged = shared_array::<f32, { 4 * THREADS as usize }>();
    let own = thread::thread_idx_x();
    async_copy::start(staged.offset(4 * own), x.offset(4 * own));
    async_copy::commit();
    async_copy::wait::<0>();
    thread::sync_threads();
    let [a, b, c, d] = staged.load_vector(4 * (THREADS - 1 - own));
    y.store_vector(4 * own, [d, c, b, a]);
}
