//! A ggml tensor is often a view: transposed, or a part of a larger one.
//!
//! Finish ggml's `CONT`. `ne` counts the columns first, and `nb` gives each axis's step in bytes.

use simt::{Global, GlobalMut, kernel, thread};

/// Copies a view of f32s to a matrix without gaps. Launch a block for each row, and a thread for each column.
#[kernel]
pub fn strides(data: Global<u8>, ne: [u32; 2], nb: [u32; 2], y: GlobalMut<f32>) {
    let (row, column) = (thread::block_idx_x(), thread::thread_idx_x());
    let offset = 4 * (row * ne[0] + column);
    y.store(row * ne[0] + column, data.offset(offset).cast().load(0_u32));
}
