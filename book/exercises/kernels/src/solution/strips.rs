//! The order of the loops is the whole trick. With `t` outside, each weight would be loaded four times
//! again.
//!
//! A thread has four sums that don't depend on each other, so it can start one `fma` before the last has
//! ended. That makes up for there being a quarter as many threads.

use simt::{Global, GlobalMut, fma, kernel, shared_array, thread};

const SIDE: u32 = 32;
const OWN: usize = 4;
const WARPS: u32 = SIDE / OWN as u32;

/// `y[m, n] = x[m, k] · w[k, n]`.
#[kernel]
pub fn strips(x: Global<f32>, w: Global<f32>, y: GlobalMut<f32>, m: u32, n: u32, k: u32) {
    let x_tile = shared_array::<f32, { (SIDE * SIDE) as usize }>();
    let w_tile = shared_array::<f32, { (SIDE * SIDE) as usize }>();
    let (line, b) = (|t: usize| thread::thread_idx_y() + WARPS * t as u32, thread::thread_idx_x());
    let (first_token, output) = (thread::block_idx_y() * SIDE, thread::block_idx_x() * SIDE + b);

    let mut sums = [0.0; OWN];
    for first in (0..k).step_by(SIDE as usize) {
        for a in (0..OWN).map(line) {
            let token = first_token + a;
            let (has_x, has_w) = (token < m && first + b < k, first + a < k && output < n);
            x_tile.store(a * SIDE + b, if has_x { x.load(token * k + first + b) } else { 0.0 });
            w_tile.store(a * SIDE + b, if has_w { w.load((first + a) * n + output) } else { 0.0 });
        }
        thread::sync_threads();
        for i in 0..SIDE {
            let weight = w_tile.load(i * SIDE + b);
            for t in 0..OWN {
                sums[t] = fma(x_tile.load(line(t) * SIDE + i), weight, sums[t]);
            }
        }
        thread::sync_threads();
    }
    for t in 0..OWN {
        if first_token + line(t) < m && output < n {
            y.store((first_token + line(t)) * n + output, sums[t]);
        }
    }
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(m: u32, n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new((n.div_ceil(SIDE), m.div_ceil(SIDE)), (SIDE, WARPS))
}
