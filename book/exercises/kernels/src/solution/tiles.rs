//! No padding is needed with this layout. All lanes read the same word of `x_tile`, which is one wavefront,
//! and 32 neighbouring words of `w_tile`.
//!
//! A thread whose own output doesn't exist still copies values that others need, so it can't leave. The
//! second barrier keeps a fast warp from refilling the tiles while a slow one still reads them.

use simt::{Global, GlobalMut, fma, kernel, shared_array, thread};

const SIDE: u32 = 32;

/// `y[m, n] = x[m, k] · w[k, n]`.
#[kernel]
pub fn tiles(x: Global<f32>, w: Global<f32>, y: GlobalMut<f32>, m: u32, n: u32, k: u32) {
    let x_tile = shared_array::<f32, { (SIDE * SIDE) as usize }>();
    let w_tile = shared_array::<f32, { (SIDE * SIDE) as usize }>();
    let (a, b) = (thread::thread_idx_y(), thread::thread_idx_x());
    let (token, output) = (thread::block_idx_y() * SIDE + a, thread::block_idx_x() * SIDE + b);

    let mut sum = 0.0;
    for first in (0..k).step_by(SIDE as usize) {
        let (has_x, has_w) = (token < m && first + b < k, first + a < k && output < n);
        x_tile.store(a * SIDE + b, if has_x { x.load(token * k + first + b) } else { 0.0 });
        w_tile.store(a * SIDE + b, if has_w { w.load((first + a) * n + output) } else { 0.0 });
        thread::sync_threads();
        for i in 0..SIDE {
            sum = fma(x_tile.load(a * SIDE + i), w_tile.load(i * SIDE + b), sum);
        }
        thread::sync_threads();
    }
    if token < m && output < n {
        y.store(token * n + output, sum);
    }
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(m: u32, n: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new((n.div_ceil(SIDE), m.div_ceil(SIDE)), (SIDE, SIDE))
}
