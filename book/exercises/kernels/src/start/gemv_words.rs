//! Multiply one token with 4-bit weights, with a thread for each row. Nibble `i` of word `j` of a row is
//! the code of column `8j + i`. Each 128 columns of a row have a scale in `scales[n, k / 128]`, and a
//! weight is that times its code less 8.

use compat::f16;
use simt::{Global, GlobalMut, f16_to_f32, fma, kernel, thread};

/// `y[n] = w[n, k] · x[k]`, where `k` is a multiple of 128.
#[kernel]
pub fn gemv_words(
    x: Global<f16>,
    words: Global<u32>,
    scales: Global<f16>,
    y: GlobalMut<f32>,
    n: u32,
    k: u32,
) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
