//! Add up the columns of a matrix, with warp 1 as a producer that only copies rows to shared memory, and
//! warp 0 as a consumer that only adds them. Each warp may come to a barrier once for each row.

use simt::barrier::NamedBarrier;
use simt::{Global, GlobalMut, kernel, shared_array, warp};

/// `sums[column]` is the sum of that column of `x[rows, 32]`. It is launched as one block of two warps.
#[kernel]
pub fn double_buffer(x: Global<f32>, sums: GlobalMut<f32>, rows: u32) {
    // Your kernel goes here.
}
