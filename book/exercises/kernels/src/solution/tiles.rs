//! A second barrier keeps a fast warp from refilling the tiles while a slow one still reads them.

use simt::{Global, GlobalMut, fma, kernel, shared_array, thread};

const SIDE: u32 = 16;

/// `y[16, 16] = x[16, k] · w[16, k]ᵀ`, where `k` is a multiple of 16. Launch one block of 16 by 16.
#[kernel]
pub fn tiles(x: Global<f32>, w: Global<f32>, y: GlobalMut<f32>, k: u32) {
    let x_tile = shared_array::<f32, { (SIDE * SIDE) as usize }>();
    let w_tile = shared_array::<f32, { (SIDE * SIDE) as usize }>();
    let (a, b) = (thread::thread_idx_y(), thread::thread_idx_x());

    let mut sum = 0.0;
    for first in (0..k).step_by(SIDE as usize) {
        x_tile.store(a * SIDE + b, x.load(a * k + first + b));
        w_tile.store(a * SIDE + b, w.load(a * k + first + b));
        thread::sync_threads();
        for column in 0..SIDE {
            sum = fma(x_tile.load(a * SIDE + column), w_tile.load(b * SIDE + column), sum);
        }
        thread::sync_threads();
    }
    y.store(a * SIDE + b, sum);
}
