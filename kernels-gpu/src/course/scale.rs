//! `y = 2·x`, three times over. There is no arithmetic to speak of, so the only difference is which lane
//! touches which bytes.
//!
//! ```text
//!             value 0   1   2   3   4   5   6   7   8   9  ..
//! chunks     thread 0   0   0   0   0   0   0   0   1   1
//! coalesced         0   1   2   3   4   5   6   7   8   9
//! wide              0   0   0   0   1   1   1   1   2   2
//! ```

use core::array::from_fn;

use simt::{Global, GlobalMut, kernel, thread};

// ANCHOR: sizes
/// The threads of a block.
pub const THREADS: usize = 256;
/// The values of a thread.
const OWN: usize = 8;
/// The values of a block.
pub const BLOCK_VALUES: usize = THREADS * OWN;
// ANCHOR_END: sizes

// ANCHOR: chunks
/// Each thread takes eight neighbouring values, as the threads of a CPU would.
#[kernel(max_threads = THREADS as u32)]
pub fn scale_chunks(x: Global<f32>, y: GlobalMut<f32>) {
    let first = thread::index_1d() * OWN;
    for i in first..first + OWN {
        let value = x.load(i);
        y.store(i, 2.0 * value);
    }
}
// ANCHOR_END: chunks

// ANCHOR: coalesced
/// In each turn of the loop, neighbouring threads take neighbouring values.
#[kernel(max_threads = THREADS as u32)]
pub fn scale_coalesced(x: Global<f32>, y: GlobalMut<f32>) {
    let first = thread::block_idx_x() as usize * BLOCK_VALUES + thread::thread_idx_x() as usize;
    for turn in 0..OWN {
        let value = x.load(first + turn * THREADS);
        y.store(first + turn * THREADS, 2.0 * value);
    }
}
// ANCHOR_END: coalesced

// ANCHOR: wide
/// A thread loads 16 bytes at a time, and starts both its loads before it uses either.
#[kernel(max_threads = THREADS as u32)]
pub fn scale_wide(x: Global<f32>, y: GlobalMut<f32>) {
    let first = thread::block_idx_x() as usize * BLOCK_VALUES + 4 * thread::thread_idx_x() as usize;
    let place = |turn: usize| first + turn * 4 * THREADS;
    let vectors: [[f32; 4]; OWN / 4] = from_fn(|turn| x.load_vector(place(turn)));
    for turn in 0..OWN / 4 {
        y.store_vector(place(turn), vectors[turn].map(|value| 2.0 * value));
    }
}
// ANCHOR_END: wide
