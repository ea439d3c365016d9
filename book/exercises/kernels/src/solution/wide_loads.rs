//! One request now brings a warp 512 bytes. The values that are left over, the *tail*, take a slow path,
//! and only one thread of the whole grid ever goes down it.
//!
//! This relies on the arrays starting at a multiple of 16 bytes, as every allocation does. A library must
//! also serve views that start elsewhere, so it keeps a second kernel for those.

use core::array::from_fn;

use simt::{Global, GlobalMut, kernel, thread};

/// `c[i] = a[i] + b[i]`, for each `i` under `count`.
#[kernel]
pub fn wide_loads(a: Global<f32>, b: Global<f32>, c: GlobalMut<f32>, count: u32) {
    let (first, count) = (4 * thread::index_1d(), count as usize);
    if first + 4 <= count {
        let left: [f32; 4] = a.load_vector(first);
        let right: [f32; 4] = b.load_vector(first);
        c.store_vector::<4>(first, from_fn(|i| left[i] + right[i]));
    } else {
        for i in first..count {
            c.store(i, a.load(i) + b.load(i));
        }
    }
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(count: u32) -> simt::LaunchConfig {
    simt::LaunchConfig::new(count.div_ceil(4 * 256), 256)
}
