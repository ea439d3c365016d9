//! The codes count steps from the least value.

use simt::{Global, GlobalMut, kernel, thread, warp};

/// Quantizes to four bits and back, as `least + scale · code`. No block's values are all equal. Launch a
/// block of one warp for each 32 values.
#[kernel]
pub fn asymmetric(x: Global<f32>, rounded: GlobalMut<f32>) {
    let value = x.load(thread::index_1d());
    let most = warp::reduce::<32, f32>(value, f32::max);
    let least = warp::reduce::<32, f32>(value, f32::min);
    let scale = (most - least) / 15.0;
    let code = ((value - least) / scale + 0.5) as u8;
    rounded.store(thread::index_1d(), least + scale * f32::from(code));
}
