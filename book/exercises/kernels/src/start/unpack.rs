//! Two codes can become two f16s without a conversion: the f16 with the bits `0x6400` is 1024, and from
//! there to 2048 an f16 counts in ones.
//!
//! Make `biased` hold `1024 + code` for nibbles `i` and `i + 4`, with one shift, one `&` and one `|`.

use core::array::from_fn;

use simt::{Global, GlobalMut, Half2, kernel, thread};

/// Writes `code − 8` for the nibbles of each word, in the order 0, 4, 1, 5, 2, 6, 3, 7. Launch a thread
/// for each word.
#[kernel]
pub fn unpack(words: Global<u32>, weights: GlobalMut<[Half2; 4]>) {
    let word = words.load(thread::index_1d());
    let pairs = from_fn(|i| {
        let biased = Half2(0x6400_6400);
        biased - Half2::splat(1032.0)
    });
    weights.store(thread::index_1d(), pairs);
}
