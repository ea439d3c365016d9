//! Turn the eight codes of a word into f16s, less their zero of 8, with no conversion from integers. Make
//! two at a time, in a `Half2`.

use core::array::from_fn;

use simt::{Global, GlobalMut, Half2, kernel, thread};

/// Writes `code − 8` for the nibbles of each word, in the order 0, 4, 1, 5, 2, 6, 3, 7. It is launched with a
/// thread for each word.
#[kernel]
pub fn unpack(words: Global<u32>, weights: GlobalMut<[Half2; 4]>) {
    // Your kernel goes here.
}
