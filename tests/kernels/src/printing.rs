//! A family of its own, since every kernel beside one that prints is slow to load.

use simt::{kernel, thread};

/// Each thread prints a line.
#[kernel]
pub fn greet(value: f32) {
    simt::println!("thread {} holds {value:.2} and {:?}", thread::thread_idx_x(), [1, 2]);
}
