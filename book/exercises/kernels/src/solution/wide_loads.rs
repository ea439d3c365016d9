//! One request brings the warp 512 bytes in a row.

use simt::{Global, GlobalMut, kernel, thread};

/// Adds up each four neighbouring values. Launch a thread for each sum.
#[kernel]
pub fn wide_loads(x: Global<f32>, sums: GlobalMut<f32>) {
    let index = thread::index_1d();
    let values: [f32; 4] = x.load_vector(4 * index);
    sums.store(index, values.iter().sum());
}
