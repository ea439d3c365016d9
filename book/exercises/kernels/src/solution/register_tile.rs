//! The loop over columns goes outside, so that its eight values serve all sixteen sums.

use core::array::from_fn;

use simt::{Global, GlobalMut, fma, kernel, shared_array, thread};

const SIDE: u32 = 32;
const PITCH: u32 = SIDE + 1;
const OWN: usize = 4;

/// `y = x · wᵀ`, all 32 by 32. Launch one block of 64 threads.
#[kernel]
pub fn register_tile(x: Global<f32>, w: Global<f32>, y: GlobalMut<f32>) {
    let x_tile = shared_array::<f32, { (SIDE * PITCH) as usize }>();
    let w_tile = shared_array::<f32, { (SIDE * PITCH) as usize }>();
    let own = thread::thread_idx_x();
    for i in (own..SIDE * SIDE).step_by(64) {
        x_tile.store(i / SIDE * PITCH + i % SIDE, x.load(i));
        w_tile.store(i / SIDE * PITCH + i % SIDE, w.load(i));
    }
    thread::sync_threads();

    let token = |t: usize| own / 8 + 8 * t as u32;
    let row = |r: usize| own % 8 + 8 * r as u32;
    let mut sums = [[0.0; OWN]; OWN];
    for column in 0..SIDE {
        let activations: [f32; OWN] = from_fn(|t| x_tile.load(token(t) * PITCH + column));
        let weights: [f32; OWN] = from_fn(|r| w_tile.load(row(r) * PITCH + column));
        sums = from_fn(|t| from_fn(|r| fma(activations[t], weights[r], sums[t][r])));
    }
    for t in 0..OWN {
        for r in 0..OWN {
            y.store(token(t) * SIDE + row(r), sums[t][r]);
        }
    }
}
