//! Multiply one token with a few very long rows, each of which is split among several blocks. Each block
//! stores the sum of its own part in `partials[rows, parts]`, and whichever finishes last adds the row up.

use simt::{Global, GlobalMut, fma, grid, kernel, thread, warp};

/// `y[row] = Σ x[column] · w[row, column]`. It is launched as a block of one warp for each row along x, and each
/// part along y, which the grid's extents tell. The parts are equally long, and each row's counter starts at zero.
#[kernel]
pub fn split_k(
    x: Global<f32>,
    w: Global<f32>,
    partials: GlobalMut<f32>,
    counters: GlobalMut<u32>,
    y: GlobalMut<f32>,
    k: u32,
) {
    // Your kernel goes here.
}
