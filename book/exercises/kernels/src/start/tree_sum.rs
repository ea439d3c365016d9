//! Find the dot product of each row of `a` with the same row of `b`. Give each row a block of at least 128
//! threads, with coalesced loads, and join the threads' sums with a tree in shared memory.

use simt::{Global, GlobalMut, kernel, shared_array, thread};

/// `dots[row] = Σ a[row, column] · b[row, column]`.
#[kernel]
pub fn tree_sum(a: Global<f32>, b: Global<f32>, dots: GlobalMut<f32>, columns: u32) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(rows: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
