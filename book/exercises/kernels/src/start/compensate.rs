//! Multiply one token of Q8_1 blocks with rows of Q4_1 blocks. A Q4_1 block has the fields `d`, `m` and
//! `qs`, its nibbles lie as Q4_0's do, and a weight is `d · q + m`. Derive its compensation formula, and
//! use the activations' stored sum `s`: the check is exact enough to tell.

use compat::{BlockQ4_1, BlockQ8_1};
use simt::{Global, GlobalMut, f16_to_f32, kernel, thread, warp};

/// `y[row]` is the dot product of `x` with that row of `w`. Each has so many `blocks`. It is launched as a
/// thread block of one warp for each row.
#[kernel]
pub fn compensate(x: Global<BlockQ8_1>, w: Global<BlockQ4_1>, y: GlobalMut<f32>, blocks: u32) {
    // Your kernel goes here.
}
