//! The weights of a warp are now 512 bytes in a row. The scale is applied once for 32 weights, and the
//! conversion is step 1's trick.
//!
//! Of the six requests in each turn of the loop, four are for activations. Every row fetches them all
//! again, and that is the next thing to mend.

use compat::f16;
use simt::{Global, GlobalMut, f16_to_f32, fma, kernel, thread, warp};

const VECTOR: u32 = 32;
/// 2²³, from where an f32 counts in ones.
const BASE: f32 = 8_388_608.0;

/// `y[n] = w[n, k] · x[k]`, where `k` is a multiple of 128.
#[kernel]
pub fn gemv_vectors(
    x: Global<f16>,
    words: Global<u32>,
    scales: Global<f16>,
    y: GlobalMut<f32>,
    n: u32,
    k: u32,
) {
    let (row, lane) = (thread::index_1d() as u32 / warp::SIZE, warp::lane_id());
    if row >= n {
        return;
    }
    let mut share = 0.0;
    for column in (VECTOR * lane..k).step_by((VECTOR * warp::SIZE) as usize) {
        let codes: [u32; 4] = words.load_vector((row * k + column) / 8);
        let scale = scales.load((row * k + column) / 128);
        let activations: [f16; VECTOR as usize] = x.load_vector(column);
        let mut sum = 0.0;
        for i in 0..VECTOR as usize {
            let biased = f32::from_bits(BASE.to_bits() | codes[i / 8] >> (4 * (i % 8)) & 0xF);
            sum = fma(biased - (BASE + 8.0), f16_to_f32(activations[i]), sum);
        }
        share = fma(f16_to_f32(scale), sum, share);
    }
    let sum = warp::sum(share);
    if lane == 0 {
        y.store(row, sum);
    }
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(n.div_ceil(4), 4 * warp::SIZE)
}
