//! A turn now has 12 requests for four rows, where it had 24. The activations are also widened once instead
//! of four times.
//!
//! Clamping the row, where one might test it, keeps the loop free of branches. All twelve loads can then be
//! under way together.

use core::array::from_fn;

use compat::f16;
use simt::{Global, GlobalMut, f16_to_f32, fma, kernel, thread, warp};

const VECTOR: u32 = 32;
const ROWS: usize = 4;
/// 2²³, from where an f32 counts in ones.
const BASE: f32 = 8_388_608.0;

/// `y[n] = w[n, k] · x[k]`, where `k` is a multiple of 128.
#[kernel]
pub fn gemv_rows(
    x: Global<f16>,
    words: Global<u32>,
    scales: Global<f16>,
    y: GlobalMut<f32>,
    n: u32,
    k: u32,
) {
    let (first_row, lane) = (thread::index_1d() as u32 / warp::SIZE * ROWS as u32, warp::lane_id());
    let start = |r: usize| (first_row + r as u32).min(n - 1) * k;

    let mut shares = [0.0; ROWS];
    for column in (VECTOR * lane..k).step_by((VECTOR * warp::SIZE) as usize) {
        let codes: [[u32; 4]; ROWS] = from_fn(|r| words.load_vector((start(r) + column) / 8));
        let scales: [f16; ROWS] = from_fn(|r| scales.load((start(r) + column) / 128));
        let activations = x.load_vector::<{ VECTOR as usize }>(column).map(f16_to_f32);
        for r in 0..ROWS {
            let mut sum = 0.0;
            for i in 0..VECTOR as usize {
                let biased =
                    f32::from_bits(BASE.to_bits() | codes[r][i / 8] >> (4 * (i % 8)) & 0xF);
                sum = fma(biased - (BASE + 8.0), activations[i], sum);
            }
            shares[r] = fma(f16_to_f32(scales[r]), sum, shares[r]);
        }
    }
    for r in 0..ROWS {
        let (row, sum) = (first_row + r as u32, warp::sum(shares[r]));
        if lane == 0 && row < n {
            y.store(row, sum);
        }
    }
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(n.div_ceil(4 * ROWS as u32), 4 * warp::SIZE)
}
