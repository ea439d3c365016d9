//! The blocks before this one hold `block · size` threads, and this thread is `thread` places further on.
//! That is all that `index_1d` does, and nearly every kernel starts with some form of it.

use simt::{GlobalMut, kernel, thread};

/// It is launched as two blocks of three threads.
#[kernel]
pub fn hello(numbers: GlobalMut<u32>) {
    let (block, size) = (thread::block_idx_x(), thread::block_dim_x());
    let thread = thread::thread_idx_x();
    let number = block * size + thread;
    simt::println!("hello from thread {thread} of block {block}, number {number}");
    numbers.store(thread::index_1d(), number);
}
