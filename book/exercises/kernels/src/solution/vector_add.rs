//! The spare threads of the last block do nothing.

use simt::{Global, GlobalMut, kernel, thread};

/// `c = a + b`. Launch at least a thread for each value.
#[kernel]
pub fn vector_add(a: Global<f32>, b: Global<f32>, c: GlobalMut<f32>, count: u32) {
    let i = thread::index_1d();
    if i < count as usize {
        c.store(i, a.load(i) + b.load(i));
    }
}
