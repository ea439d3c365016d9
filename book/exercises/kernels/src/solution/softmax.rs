//! Taking the largest value from all of them changes no result, and makes the largest exponential exactly
//! 1.
//!
//! The early return is safe here, because a whole warp returns or stays together and there is no barrier. A
//! warp for each row suits many short rows, and a block for each suits few long ones.

use simt::approx::exp;
use simt::{Global, GlobalMut, kernel, thread, warp};

/// `y[row] = softmax(x[row])`.
#[kernel]
pub fn softmax(x: Global<f32>, y: GlobalMut<f32>, rows: u32, columns: u32) {
    let row = thread::index_1d() as u32 / warp::SIZE;
    if row >= rows {
        return;
    }
    let (x, y) = (x.offset(row * columns), y.offset(row * columns));
    let own_columns = || (warp::lane_id()..columns).step_by(warp::SIZE as usize);

    let own_largest = own_columns().map(|i| x.load(i)).fold(f32::MIN, f32::max);
    let largest = warp::reduce::<32, f32>(own_largest, f32::max);
    let total = warp::sum(own_columns().map(|i| exp(x.load(i) - largest)).sum::<f32>());
    for i in own_columns() {
        y.store(i, exp(x.load(i) - largest) / total);
    }
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(rows: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(rows.div_ceil(4), 4 * warp::SIZE)
}
