//! An `MBarrier` remembers only whether its phase is even or odd, and this waits for an even one each time.
//!
//! Make each round wait for its own copy.

use simt::barrier::MBarrier;
use simt::{Global, GlobalMut, kernel, shared_array, thread};

const THREADS: u32 = 128;
const BYTES: u32 = 4 * THREADS;

/// Adds up the columns of `x[rounds, 128]`. Launch one block of 128 threads.
#[kernel(tier = Sm90a)]
pub fn tma(x: Global<f32>, sums: GlobalMut<f32>, rounds: u32) {
    let staged = shared_array::<f32, { THREADS as usize }>();
    let (full, own) = (MBarrier::at(shared_array::<u64, 1>()), thread::thread_idx_x());
    if own == 0 {
        full.init(1);
    }
    let mut sum = 0.0;
    for round in 0..rounds {
        // All have seen the barrier set up, and have read the row before.
        thread::sync_threads();
        if own == 0 {
            full.arrive_expecting(BYTES);
            full.copy(staged, x.offset(round * THREADS), BYTES);
        }
        full.wait(0);
        sum += staged.load(own);
    }
    sums.store(own, sum);
}
