//! Step 1: *eight weights in a word*, and how to get them out again.
//!
//! ```text
//! bit     31  28 27  24 23  20 19  16 15  12 11   8 7    4 3    0
//! weight  [  7  ][  6  ][  5  ][  4  ][  3  ][  2  ][  1  ][  0  ]
//! ```
//!
//! A thread owns a word, and writes its weights as f16s for an ordinary matmul to read. That saves memory
//! at rest but no time: the matrix is moved nine times over, where the next steps move it once.

use core::array::from_fn;

use compat::f16;
use simt::{GlobalMut, kernel, thread};

use crate::format::Float;
use crate::marlin::{Group, Plain, WORD};
use crate::problem::Problem;

/// The threads of a block.
pub const THREADS: u32 = 256;

// ANCHOR: kernel
/// Writes the whole matrix. Launch a thread for each word.
#[kernel(max_threads = THREADS)]
pub fn step1(w: Plain, weights: GlobalMut<f16>, problem: Problem) {
    let (first, k) = (thread::index_1d() * WORD as usize, problem.k as usize);
    if first < problem.n as usize * k {
        let ([word], group) = w.row(problem, (first / k) as u32).load((first % k) as u32);
        let scale = group.scale.widen() * problem.w_scale;
        weights.store_vector(first, unpack(word, group).map(|code| f16::narrow(scale * code)));
    }
}

/// The word with these codes, each under 16.
pub fn pack(codes: [u8; WORD as usize]) -> u32 {
    codes.iter().rev().fold(0, |word, &code| word << 4 | u32::from(code))
}

/// The codes of `word`, less the zero of their group.
///
/// Converting an integer to a float is slow on a GPU. But from 2²³ to 2²⁴ an f32 counts in ones, so a
/// code that is put in the low bits of 2²³ has been converted, and the 2²³ can go along with the zero.
#[inline]
pub fn unpack(word: u32, group: Group) -> [f32; WORD as usize] {
    const BASE: f32 = 8_388_608.0;
    let zero = BASE + group.zero.widen();
    from_fn(|i| f32::from_bits(BASE.to_bits() | word >> (4 * i) & 0xF) - zero)
}
// ANCHOR_END: kernel
