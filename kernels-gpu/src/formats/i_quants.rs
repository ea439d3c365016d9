//! The I-quants, whose values come from a grid in global memory. It is a few kilobytes, which stay in the cache.

use core::array::from_fn;

use bytemuck::Zeroable;
use compat::{BlockIQ2S, f16};
use simt::byte_perm;

use super::{Fields, Format, Scale, SubBlock, TwoBytes};

/// What names 32 values: four points of the grid, a sign for each value, and two scales.
#[derive(Clone, Copy, Zeroable)]
pub struct Points {
    low_bytes: u32,
    signs: u32,
    d: f16,
    high_bits: u8,
    scales: u8,
    first_word: u32,
}

impl Format for BlockIQ2S {
    const FIELDS: &[u32] = &[2, 16, 16, 16, 16, 8, 8];
    const BITS: u32 = 8;
    const SCALE_VALUES: u32 = 16;
    /// `(scale + ½) / 4` is an odd number of eighths.
    const UNIT: f32 = 1.0 / 8.0;
    type Packed<const W: usize> = Points;

    fn fetch<const W: usize>(block: impl Fields<W>, pair: u32) -> Points {
        Points {
            low_bytes: block.word(2 + 16 * (pair / 4), 16, pair % 4),
            signs: block.word(34 + 16 * (pair / 4), 16, pair % 4),
            d: block.half(0),
            high_bits: block.byte(66, 8, pair),
            scales: block.byte(74, 8, pair),
            first_word: block.first_word(),
        }
    }

    fn unpack<const W: usize, S: Scale>(points: Points, _: u32) -> [SubBlock<W, S>; 2] {
        let nibbles = u32::from(points.scales);
        let odd_numbers = (nibbles | nibbles << 4) << 1 & 0x1E1E | 0x0101;
        let scales =
            S::stored(points.d).times_bytes(TwoBytes { word: odd_numbers, indices: [0, 1] }, 0);
        from_fn(|which| SubBlock {
            codes: from_fn(|i| points.codes(4 * which as u32 + points.first_word + i as u32)),
            scale: scales[which],
            min: S::none(),
        })
    }
}

impl Points {
    /// Word `word` of the eight that the pair's codes make. Two words share a point.
    #[inline]
    fn codes(self, word: u32) -> u32 {
        let [small, medium, large] = BlockIQ2S::MAGNITUDES;
        let [positive, negative] =
            [[small, medium, large, 0], [small, medium, large, 0].map(u8::wrapping_neg)];
        let point = word / 2;
        let low_byte = self.low_bytes >> (8 * point) & 0xFF;
        let high_bits = u32::from(self.high_bits) >> (2 * point) & 3;
        // A point is stored as the selector of its magnitudes, and a sign adds 4 to its value's nibble.
        let magnitudes = BlockIQ2S::grid_point(low_byte | high_bits << 8) >> (16 * (word % 2));
        let selector = magnitudes | spread_over_nibbles(self.signs >> (4 * word) & 0xF);
        byte_perm(u32::from_le_bytes(positive), u32::from_le_bytes(negative), selector)
    }
}

/// Moves bit `i` of four to bit 2 of nibble `i`. Each product is two shifted copies, of which a mask keeps parts.
#[inline]
fn spread_over_nibbles(bits: u32) -> u32 {
    let two_in_each_byte = (bits * (1 | 1 << 6)) & 0x0303;
    (two_in_each_byte * (1 << 2 | 1 << 5)) & 0x4444
}
