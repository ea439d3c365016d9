//! The same correction is used twice: within a lane, from one value to the next, and between lanes. It
//! works because `exp(x − old) · exp(old − new) = exp(x − new)` for every earlier `x` at once.
//!
//! A lane that has no column ends with a total of zero, and so adds nothing.

use simt::approx::exp;
use simt::{Global, GlobalMut, kernel, thread, warp};

/// `y[row] = softmax(x[row])`.
#[kernel]
pub fn online_softmax(x: Global<f32>, y: GlobalMut<f32>, rows: u32, columns: u32) {
    let row = thread::index_1d() as u32 / warp::SIZE;
    if row >= rows {
        return;
    }
    let (x, y) = (x.offset(row * columns), y.offset(row * columns));
    let own_columns = || (warp::lane_id()..columns).step_by(warp::SIZE as usize);

    let (mut own_largest, mut own_total) = (f32::MIN, 0.0);
    for i in own_columns() {
        let value = x.load(i);
        let raised = own_largest.max(value);
        own_total = own_total * exp(own_largest - raised) + exp(value - raised);
        own_largest = raised;
    }
    let largest = warp::reduce::<32, f32>(own_largest, f32::max);
    let total = warp::sum(own_total * exp(own_largest - largest));
    for i in own_columns() {
        y.store(i, exp(x.load(i) - largest) / total);
    }
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(rows: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(rows.div_ceil(4), 4 * warp::SIZE)
}
