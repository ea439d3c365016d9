//! One kernel serves every transposition, slice and broadcast, since those are only other strides. Its
//! loads are coalesced if `nb[0]` is 4, and otherwise chapter 4's tile would be faster.

use simt::{Global, GlobalMut, kernel, thread};

/// `y[i2, i1, i0]` is the f32 at byte `i0 · nb[0] + i1 · nb[1] + i2 · nb[2]` of `data`.
#[kernel]
pub fn strides(data: Global<u8>, ne: [u32; 3], nb: [u32; 3], y: GlobalMut<f32>) {
    let i = thread::index_1d() as u32;
    let (i0, i1, i2) = (i % ne[0], i / ne[0] % ne[1], i / (ne[0] * ne[1]));
    if i2 < ne[2] {
        let bytes = i0 * nb[0] + i1 * nb[1] + i2 * nb[2];
        y.store(i, data.offset(bytes).cast::<f32>().load(0_u32));
    }
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(ne: [u32; 3]) -> simt::LaunchConfig {
    simt::LaunchConfig::new((ne[0] * ne[1] * ne[2]).div_ceil(256), 256)
}
