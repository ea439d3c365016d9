//! A thread's outputs are 16 apart and not side by side, so that neighbouring lanes read neighbouring words
//! of `w_tile`, and write neighbouring values of `y`.
//!
//! A warp is two lines of 16 threads here. With a pitch of 64, both lines would store to the same 16 banks.
//! A pitch of 80 moves the second one on by 16.

use core::array::from_fn;

use simt::{Global, GlobalMut, fma, kernel, shared_array, thread};

/// The threads along each side of a block, and the columns of a step.
const SIDE: u32 = 16;
const OWN: usize = 4;
const TILE: u32 = SIDE * OWN as u32;
const W_PITCH: u32 = TILE + SIDE;

/// `y[m, n] = x[m, k] · w[k, n]`.
#[kernel]
pub fn register_tile(x: Global<f32>, w: Global<f32>, y: GlobalMut<f32>, m: u32, n: u32, k: u32) {
    let x_tile = shared_array::<f32, { (TILE * SIDE) as usize }>();
    let w_tile = shared_array::<f32, { (SIDE * W_PITCH) as usize }>();
    let (a, b) = (thread::thread_idx_y(), thread::thread_idx_x());
    let (first_token, first_output) = (thread::block_idx_y() * TILE, thread::block_idx_x() * TILE);
    let own_token = |t: usize| a + SIDE * t as u32;
    let own_output = |r: usize| b + SIDE * r as u32;

    let mut sums = [[0.0; OWN]; OWN];
    for first in (0..k).step_by(SIDE as usize) {
        for j in 0..OWN {
            let (token, output) = (first_token + own_token(j), first_output + own_output(j));
            let (has_x, has_w) = (token < m && first + b < k, first + a < k && output < n);
            let activation = if has_x { x.load(token * k + first + b) } else { 0.0 };
            let weight = if has_w { w.load((first + a) * n + output) } else { 0.0 };
            x_tile.store(own_token(j) * SIDE + b, activation);
            w_tile.store(a * W_PITCH + own_output(j), weight);
        }
        thread::sync_threads();
        for i in 0..SIDE {
            let activations: [f32; OWN] = from_fn(|t| x_tile.load(own_token(t) * SIDE + i));
            let weights: [f32; OWN] = from_fn(|r| w_tile.load(i * W_PITCH + own_output(r)));
            for t in 0..OWN {
                for r in 0..OWN {
                    sums[t][r] = fma(activations[t], weights[r], sums[t][r]);
                }
            }
        }
        thread::sync_threads();
    }
    for t in 0..OWN {
        for r in 0..OWN {
            let (token, output) = (first_token + own_token(t), first_output + own_output(r));
            if token < m && output < n {
                y.store(token * n + output, sums[t][r]);
            }
        }
    }
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(m: u32, n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new((n.div_ceil(TILE), m.div_ceil(TILE)), (SIDE, SIDE))
}
