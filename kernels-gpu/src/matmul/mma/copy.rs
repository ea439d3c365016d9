//! Asynchronous copies that several threads share.

use simt::{Global, Shared, async_copy, thread, warp};

/// What one `cp.async` copies.
const VECTOR_BYTES: u32 = 16;

/// Threads that copy something together, and at most how many bytes that is.
#[derive(Clone, Copy)]
pub struct Copiers {
    own_index: u32,
    count: u32,
    /// A constant, so that the loop unrolls.
    most_bytes: u32,
}

impl Copiers {
    /// The calling thread's warp.
    #[inline]
    pub fn warp(most_bytes: u32) -> Self {
        Self { own_index: warp::lane_id(), count: warp::SIZE, most_bytes }
    }

    /// Its thread block, of `count` threads.
    #[inline]
    pub fn block(count: u32, most_bytes: u32) -> Self {
        Self { own_index: thread::thread_idx_x(), count, most_bytes }
    }

    /// Starts this thread's part of copying `bytes`.
    #[inline]
    pub fn start(self, destination: Shared<u8>, source: Global<u8>, bytes: u32) {
        let (own_offset, round_bytes) = (self.own_index * VECTOR_BYTES, self.count * VECTOR_BYTES);
        let (destination, source) = (destination.offset(own_offset), source.offset(own_offset));
        for round in 0..self.most_bytes.div_ceil(round_bytes) {
            let offset = round * round_bytes;
            if offset + own_offset < bytes {
                async_copy::start(destination.offset(offset), source.offset(offset));
            }
        }
    }
}

/// Waits for the oldest of this thread's groups of copies, of which there are at most three.
#[inline]
pub fn wait_for_oldest(groups_under_way: u32) {
    match groups_under_way {
        1 => async_copy::wait::<0>(),
        2 => async_copy::wait::<1>(),
        _ => async_copy::wait::<2>(),
    }
}
