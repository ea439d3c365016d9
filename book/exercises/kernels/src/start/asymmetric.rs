//! These values lie far from zero, so most of the 16 codes go unused.
//!
//! Put the least value of a block on code 0, and the greatest on code 15.

use simt::{Global, GlobalMut, kernel, thread, warp};

/// Quantizes to four bits and back, as `least + scale · code`. No block's values are all equal. Launch a
/// block of one warp for each 32 values.
#[kernel]
pub fn asymmetric(x: Global<f32>, rounded: GlobalMut<f32>) {
    let value = x.load(thread::index_1d());
    let most = warp::reduce::<32, f32>(value, f32::max);
    let least = 0.0;
    let scale = most / 15.0;
    let code = (value / scale + 0.5) as u8;
    rounded.store(thread::index_1d(), least + scale * f32::from(code));
}
