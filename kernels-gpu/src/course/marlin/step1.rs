//! Step 1: *eight weights in a word*, and how to get them out again.
//!
//! ```text
//! bit     31  28 27  24 23  20 19  16 15  12 11   8 7    4 3    0
//! weight  [  7  ][  6  ][  5  ][  4  ][  3  ][  2  ][  1  ][  0  ]
//! ```
//!
//! A thread owns a word, and writes its weights as f16s for an ordinary matmul to read. That saves memory
//! at rest but no time: the matrix is moved nine times over, where the next steps move it once.

use compat::f16;
use simt::{GlobalMut, kernel, thread};

use crate::formats::Float;
use crate::formats::marlin::{Plain, WORD, unpack};

/// The threads of a block.
pub const THREADS: u32 = 256;

// ANCHOR: kernel
/// Writes the whole matrix. Launch a thread for each word.
#[kernel(max_threads = THREADS)]
pub fn step1(w: Plain, weights: GlobalMut<f16>) {
    let (first, k) = (thread::index_1d() * WORD as usize, w.columns as usize);
    if first < w.rows as usize * k {
        let ([word], group) = w.row((first / k) as u32).load((first % k) as u32);
        let scale = group.scale.widen() * w.scale;
        weights.store_vector(first, unpack(word, group).map(|code| f16::narrow(scale * code)));
    }
}
// ANCHOR_END: kernel
