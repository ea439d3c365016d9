//! Seven barriers have become one. The shuffles must stand outside every `if`, since all 32 lanes take part
//! in each. A lane that has no column brings a zero.

use simt::{Global, GlobalMut, kernel, shared_array, thread, warp};

const WARPS: u32 = 4;
const THREADS: u32 = WARPS * warp::SIZE;

/// `dots[row] = Σ a[row, column] · b[row, column]`.
#[kernel]
pub fn warp_sum(a: Global<f32>, b: Global<f32>, dots: GlobalMut<f32>, columns: u32) {
    let warp_sums = shared_array::<f32, { WARPS as usize }>();
    let (row, own) = (thread::block_idx_x(), thread::thread_idx_x());
    let mut share = 0.0;
    for column in (own..columns).step_by(THREADS as usize) {
        share += a.load(row * columns + column) * b.load(row * columns + column);
    }
    for round in 0..5 {
        share += warp::shuffle_xor(share, 1 << round);
    }
    if warp::lane_id() == 0 {
        warp_sums.store(warp::warp_id(), share);
    }
    thread::sync_threads();
    if own == 0 {
        dots.store(row, (0..WARPS).map(|warp| warp_sums.load(warp)).sum());
    }
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(rows: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(rows, THREADS)
}
