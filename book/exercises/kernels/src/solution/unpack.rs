//! Two weights take a shift, one instruction for both the mask and the OR, and a subtraction.
//!
//! The weights come out in a strange order, and putting them right would cost all that was saved. Step 6
//! stores them in the opposite of that order instead, so that they come out as they are wanted.

use core::array::from_fn;

use simt::{Global, GlobalMut, Half2, kernel, thread};

/// Writes `code − 8` for the nibbles of each word, in the order 0, 4, 1, 5, 2, 6, 3, 7. It is launched with a
/// thread for each word.
#[kernel]
pub fn unpack(words: Global<u32>, weights: GlobalMut<[Half2; 4]>) {
    let word = words.load(thread::index_1d());
    let pairs = from_fn(|i| {
        let biased = Half2(word >> (4 * i) & 0x000F_000F | 0x6400_6400);
        biased - Half2::splat(1032.0)
    });
    weights.store(thread::index_1d(), pairs);
}
