//! This is a start, and not the end. A thread block owns eight rows and splits K among its threads, so even
//! a small matrix gives many warps, and each has eight wide loads of weights under way. It fetches those
//! before it waits for the kernel before.
//!
//! It still spends three instructions on each weight, and its loads of activations use half of each sector.
//! The shipped kernel mends both, and you can too.

use core::array::from_fn;

use compat::f16;
use simt::{Global, GlobalMut, f16_to_f32, fma, grid, kernel, shared_array, thread, warp};

const ROWS: usize = 8;
const WARPS: u32 = 4;
const THREADS: u32 = WARPS * warp::SIZE;
/// 2²³, from where an f32 counts in ones.
const BASE: f32 = 8_388_608.0;

/// `y[n] = w[n, k] · x[k]`, where `k` is a multiple of 32.
#[kernel]
pub fn fast_gemv(
    x: Global<f32>,
    codes: Global<u32>,
    scales: Global<f16>,
    y: GlobalMut<f32>,
    n: u32,
    k: u32,
) {
    let warp_sums = shared_array::<f32, { WARPS as usize * ROWS }>();
    let (first_row, own, blocks) =
        (thread::block_idx_x() * ROWS as u32, thread::thread_idx_x(), k / 32);
    grid::allow_next();

    let mut shares = [0.0; ROWS];
    for block in (own..blocks).step_by(THREADS as usize) {
        let number = |r: usize| (first_row + r as u32).min(n - 1) * blocks + block;
        let codes: [[u32; 4]; ROWS] = from_fn(|r| codes.load_vector(4 * number(r)));
        let scales: [f16; ROWS] = from_fn(|r| scales.load(number(r)));
        grid::wait_for_previous();
        let activations: [f32; 32] = x.load_vector(32 * block);
        for r in 0..ROWS {
            shares[r] = fma(f16_to_f32(scales[r]), dot(codes[r], &activations), shares[r]);
        }
    }

    for r in 0..ROWS {
        let sum = warp::sum(shares[r]);
        if warp::lane_id() == 0 {
            warp_sums.store(warp::warp_id() * ROWS as u32 + r as u32, sum);
        }
    }
    thread::sync_threads();
    if own < ROWS as u32 && first_row + own < n {
        y.store(
            first_row + own,
            (0..WARPS).map(|warp| warp_sums.load(warp * ROWS as u32 + own)).sum(),
        );
    }
}

/// The dot product of a block's codes, less their zero, with its activations.
fn dot(codes: [u32; 4], activations: &[f32; 32]) -> f32 {
    (0..32).fold(0.0, |sum, i| {
        let shift = 8 * (i % 4) + 4 * (i / 16);
        let biased = f32::from_bits(BASE.to_bits() | codes[i % 16 / 4] >> shift & 0xF);
        fma(biased - (BASE + 8.0), activations[i], sum)
    })
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(n: u32, _k: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(n.div_ceil(ROWS as u32), THREADS).overlapping()
}
