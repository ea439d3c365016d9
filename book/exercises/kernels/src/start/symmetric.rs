//! Quantize each 32 values to signed bytes with one scale, which puts the largest magnitude on 127. Round
//! to the nearest code. Read each value once. If all 32 are zero, so are the scale and the codes.

use simt::{Global, GlobalMut, kernel, thread, warp};

/// `x[i] ≈ scales[i / 32] · codes[i]`. It is launched as a thread block of one warp for each 32 values.
#[kernel]
pub fn symmetric(x: Global<f32>, scales: GlobalMut<f32>, codes: GlobalMut<i8>) {
    // Your kernel goes here.
}
