//! Each of these four loads touches all the sectors that the other three do.
//!
//! Fetch a thread's 16 bytes with one request: see `load_vector`.

use simt::{Global, GlobalMut, kernel, thread};

/// Adds up each four neighbouring values. Launch a thread for each sum.
#[kernel]
pub fn wide_loads(x: Global<f32>, sums: GlobalMut<f32>) {
    let index = thread::index_1d();
    let values = [0, 1, 2, 3].map(|i: usize| x.load(4 * index + i));
    sums.store(index, values.iter().sum());
}
