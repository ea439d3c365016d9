//! Quantize each 32 values to codes from 0 to 15, which count steps from the block's least value up to its
//! greatest. Read each value once. If all 32 are equal, the scale and the codes are zero.

use simt::{Global, GlobalMut, kernel, thread, warp};

/// `x[i] ≈ minimums[i / 32] + scales[i / 32] · codes[i]`. It is launched as a thread block of one warp for
/// each 32 values.
#[kernel]
pub fn asymmetric(
    x: Global<f32>,
    scales: GlobalMut<f32>,
    minimums: GlobalMut<f32>,
    codes: GlobalMut<u8>,
) {
    // Your kernel goes here.
}
