//! The [`Epilogue`] of a matmul as a kernel of its own, after those that write only bare f32 sums.

use simt::{Global, kernel, thread};

use crate::matmul::epilogue::Epilogue;

/// The threads of a block.
pub const THREADS: u32 = 256;

/// `sums` has no gaps. Launch a thread for each.
#[kernel(max_threads = THREADS)]
pub fn finish(sums: Global<f32>, y: Epilogue) {
    let (index, rows) = (thread::index_1d(), y.rows as usize);
    if index < y.tokens as usize * rows {
        y.store((index / rows) as u32, (index % rows) as u32, sums.load(index));
    }
}
