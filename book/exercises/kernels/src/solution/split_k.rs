//! Which block is last changes from run to run, but the order of the additions doesn't. So the result has
//! the same bits every time, which adding to `y` atomically would not give.
//!
//! `is_last_to_arrive` also makes the other blocks' stores visible to this one. Loading them without it is
//! a race, and the simulator says so.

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
    let (part, parts, row) = (thread::block_idx_y(), thread::grid_dim_y(), thread::block_idx_x());
    let (length, lane) = (k / parts, warp::lane_id());
    let mut share = 0.0;
    for column in (part * length + lane..(part + 1) * length).step_by(warp::SIZE as usize) {
        share = fma(x.load(column), w.load(row * k + column), share);
    }
    let sum = warp::sum(share);
    if lane == 0 {
        partials.store(row * parts + part, sum);
    }
    if grid::is_last_to_arrive(counters.offset(row), parts) && lane == 0 {
        y.store(row, (0..parts).map(|part| partials.load(row * parts + part)).sum());
    }
}
