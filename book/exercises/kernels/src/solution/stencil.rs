//! Shared memory is a cache that you fill yourself. The eight extra values are called the *halo*. They are
//! the only ones that two blocks fetch, so the larger the block, the smaller their share.
//!
//! The reads have no bank conflicts, since in each turn the 32 lanes read 32 neighbouring words.

use simt::{Global, GlobalMut, kernel, shared_array, thread};

const THREADS: u32 = 256;
const HALO: u32 = 8;

/// `y[i] = x[i] + x[i + 1] + … + x[i + 8]`, for each `i` under `count`. `x` has `count + 8` values.
#[kernel]
pub fn stencil(x: Global<f32>, y: GlobalMut<f32>, count: u32) {
    let staged = shared_array::<f32, { (THREADS + HALO) as usize }>();
    let (first, own) = (thread::block_idx_x() * THREADS, thread::thread_idx_x());
    for place in (own..THREADS + HALO).step_by(THREADS as usize) {
        if first + place < count + HALO {
            staged.store(place, x.load(first + place));
        }
    }
    thread::sync_threads();
    if first + own < count {
        let mut sum = 0.0;
        for i in 0..HALO + 1 {
            sum += staged.load(own + i);
        }
        y.store(first + own, sum);
    }
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(count: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(count.div_ceil(THREADS), THREADS)
}
