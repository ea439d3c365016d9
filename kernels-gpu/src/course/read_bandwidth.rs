//! Reads memory and does next to nothing with it: no kernel that needs those bytes can be faster.
//!
//! A block owns a stretch of 16-byte vectors, and thread `t` reads vectors `t`, `t + 256`, and so on.

use core::array::from_fn;

use simt::{Global, GlobalMut, kernel, thread, warp};

/// The threads of a block.
pub const THREADS: u32 = 256;
/// The loads that each thread has under way at once.
const LOADS: usize = 8;
/// The words that a block reads.
pub const BLOCK_WORDS: usize = THREADS as usize * LOADS * 4;

/// Gives each warp's part of `words` an exclusive-or in `checksums`, so that no load is needless.
#[kernel(max_threads = THREADS)]
pub fn read(words: Global<u32>, checksums: GlobalMut<u32>) {
    let ours = words.offset(thread::block_idx_x() as usize * BLOCK_WORDS);
    let vectors: [[u32; 4]; LOADS] =
        from_fn(|i| ours.load_vector(4 * (i as u32 * THREADS + thread::thread_idx_x())));
    let xor = |a: u32, b: u32| a ^ b;
    let checksum =
        warp::reduce::<{ warp::SIZE }, _>(vectors.as_flattened().iter().copied().fold(0, xor), xor);
    if warp::lane_id() == 0 {
        checksums.store(thread::index_1d() / warp::SIZE as usize, checksum);
    }
}
