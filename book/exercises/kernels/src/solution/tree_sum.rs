//! A thread that has no column still stores its zero and comes to every barrier, which is what makes short
//! rows work.
//!
//! The threads that go on adding are the *first* ones. So whole warps drop out together, and the lanes that
//! are left read neighbouring words. Letting every second thread go on would do neither.

use simt::{Global, GlobalMut, kernel, shared_array, thread};

const THREADS: u32 = 128;

/// `dots[row] = Σ a[row, column] · b[row, column]`.
#[kernel]
pub fn tree_sum(a: Global<f32>, b: Global<f32>, dots: GlobalMut<f32>, columns: u32) {
    let shares = shared_array::<f32, { THREADS as usize }>();
    let (row, own) = (thread::block_idx_x(), thread::thread_idx_x());
    let mut share = 0.0;
    for column in (own..columns).step_by(THREADS as usize) {
        share += a.load(row * columns + column) * b.load(row * columns + column);
    }
    shares.store(own, share);

    let mut half = THREADS / 2;
    while half > 0 {
        thread::sync_threads();
        if own < half {
            shares.store(own, shares.load(own) + shares.load(own + half));
        }
        half /= 2;
    }
    if own == 0 {
        dots.store(row, shares.load(own));
    }
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(rows: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(rows, THREADS)
}
