//! The kernels. This one source is compiled for the GPU, and for the simulator.
#![no_std]
#![cfg_attr(target_os = "cuda", feature(abi_ptx))]

use simt::{Global, GlobalMut, kernel, thread};

simt::include_ptx!();

/// The threads of a block.
pub const THREADS: u32 = 256;

/// `y = a · x + y`. Launch a thread for each of the `count` elements.
#[kernel(max_threads = THREADS)]
pub fn saxpy(a: f32, x: Global<f32>, y: GlobalMut<f32>, count: u32) {
    let i = thread::index_1d();
    // The last block may have threads to spare. Without this test, the simulator would stop them.
    if i < count as usize {
        y.store(i, simt::fma(a, x.load(i), y.load(i)));
    }
}
