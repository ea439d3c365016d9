//! It is right, and it has every fault that the next steps mend. Look at its profile, and keep the numbers:
//! the lanes of a warp read 32 different rows, and each activation takes a request of its own.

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
    let row = thread::index_1d() as u32;
    if row >= n {
        return;
    }
    let mut sum = 0.0;
    for column in (0..k).step_by(8) {
        let word = words.load((row * k + column) / 8);
        let scale = f16_to_f32(scales.load((row * k + column) / 128));
        for i in 0..8 {
            let code = (word >> (4 * i) & 0xF) as f32;
            sum = fma(scale * (code - 8.0), f16_to_f32(x.load(column + i)), sum);
        }
    }
    y.store(row, sum);
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(n.div_ceil(128), 128)
}
