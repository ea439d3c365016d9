//! One form for all the blocks of 32, so that a kernel which is told the format at launch converts them
//! to f16s with one piece of code.

use core::array::from_fn;

use simt::Half2;

use super::{Format, PAIR, SubBlock, TwoBytes, code_shift, scale, splat};

/// 32 values, each of which is `scale · (code − zero) + min`, with an unsigned byte for each code.
#[derive(Clone, Copy)]
pub struct ByteBlock {
    codes: [u32; 8],
    zero: u8,
    scale: Half2,
    min: Half2,
}

impl ByteBlock {
    /// The block of `F` that was fetched.
    pub fn new<F: Format>(packed: F::Packed<4>) -> Self {
        const {
            assert!(F::VALUES == PAIR as usize, "a block must be one pair");
            assert!(F::UNIT == 1.0 && !F::HAS_WIDE_SCALES, "its scale must be an f16");
        }
        let sub_blocks: [SubBlock<4, Half2>; 2] = F::unpack(packed, 0);
        // With its top bit flipped, a signed byte counts up from −128.
        let flip = if F::BITS == 8 { 0x80 } else { 0 };
        let codes = from_fn(|word| {
            let at_the_bottom = sub_blocks[word / 4].codes[word % 4] >> code_shift::<F>(word / 4);
            at_the_bottom & splat(0xFF >> (8 - F::BITS)) ^ splat(flip)
        });
        let SubBlock { scale, min, .. } = sub_blocks[0];
        Self { codes, zero: F::ZERO as u8 + flip, scale, min }
    }

    /// The nearest f16s to its values, in order and two to a register.
    pub fn to_f16s(self) -> [Half2; 16] {
        from_fn(|pair| {
            let first = 2 * (pair as u32 % 2);
            let bytes = TwoBytes { word: self.codes[pair / 2], indices: [first, first + 1] };
            scale::convert(bytes, self.zero).fma(self.scale, self.min)
        })
    }
}
