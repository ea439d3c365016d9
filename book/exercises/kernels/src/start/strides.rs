//! Copy one of ggml's views of f32s to a tensor without gaps. Axis 0 is the fastest, `ne` has the extents,
//! and `nb` has the strides in *bytes*, all multiples of 4. The stores must be coalesced.

use simt::{Global, GlobalMut, kernel, thread};

/// `y[i2, i1, i0]` is the f32 at byte `i0 · nb[0] + i1 · nb[1] + i2 · nb[2]` of `data`.
#[kernel]
pub fn strides(data: Global<u8>, ne: [u32; 3], nb: [u32; 3], y: GlobalMut<f32>) {
    // Your kernel goes here.
}

/// The blocks of the grid, and the threads of each.
#[cfg(not(target_os = "cuda"))]
pub fn launch(ne: [u32; 3]) -> simt::LaunchConfig {
    simt::LaunchConfig::new(1, 1)
}
