//! Keeping memory busy from one GEMV to the next.
//!
//! Between the last load of one and the first of the next lie an epilogue, a launch and a prologue, in which memory could deliver
//! 5 MB. In a graph the next weights are known. So a block that has read all its own asks the L2 cache for a piece of those.

use simt::{Global, Parameter, thread, warp};

/// What a block asks for: about its share of those 5 MB.
const PIECE_BYTES: u32 = 36 << 10;

/// The start of the weights that the next GEMV reads. There may be none.
#[derive(Clone, Copy, Default, Parameter)]
#[repr(C)]
pub struct Upcoming {
    start: Global<u8>,
    pieces: u64,
}

impl Upcoming {
    /// For weights of so many `bytes`, whose `start` is aligned to 16.
    pub fn new(start: Global<u8>, bytes: usize) -> Self {
        /// More would hold up what the next kernel needs first.
        const MOST_PIECES: usize = 132;
        Self { start, pieces: (bytes / PIECE_BYTES as usize).min(MOST_PIECES) as u64 }
    }

    /// The calling block asks for its piece.
    #[inline]
    pub fn prefetch(self) {
        // Through a shuffle, the compiler can't see that the address could be worked out early, and kept in registers.
        let piece = warp::shuffle(thread::block_idx_x(), 0);
        if thread::thread_idx_x() == 0 && piece < self.pieces as u32 {
            self.start.offset(piece * PIECE_BYTES).prefetch_bytes(PIECE_BYTES);
        }
    }
}
