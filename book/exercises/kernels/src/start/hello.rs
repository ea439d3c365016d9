//! Every thread must know its place in the whole grid, and not only in its block. Make `number` count 0, 1,
//! 2, … across all the blocks, without calling `index_1d` for it.

use simt::{GlobalMut, kernel, thread};

/// It is launched as two blocks of three threads.
#[kernel]
pub fn hello(numbers: GlobalMut<u32>) {
    let (block, size) = (thread::block_idx_x(), thread::block_dim_x());
    let thread = thread::thread_idx_x();
    let number = thread;
    simt::println!("hello from thread {thread} of block {block}, number {number}");
    numbers.store(thread::index_1d(), number);
}
