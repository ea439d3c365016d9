//! Compute the product of `compensate` again, with every product of codes made by `simt::dp4a`.

use compat::{BlockQ4_1, BlockQ8_1, f16};
use simt::{Global, GlobalMut, f16_to_f32, kernel, thread, warp};

/// `y[row]` is the dot product of `x` with that row of `w`. Each has so many `blocks`. It is launched as a
/// thread block of one warp for each row.
#[kernel]
pub fn dp4a(x: Global<BlockQ8_1>, w: Global<BlockQ4_1>, y: GlobalMut<f32>, blocks: u32) {
    // Your kernel goes here.
}
