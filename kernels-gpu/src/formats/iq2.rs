//! The I-quants of one and two bits. Eight values are a point of a grid, which is a few kilobytes of global
//! memory that stay in the cache.
//!
//! A point has a nibble for each value, which names one of three levels. So it is the selector with which
//! `byte_perm` looks four codes up at once, in a table of those levels and then their other three forms.

use core::array::from_fn;

use bytemuck::Zeroable;
use compat::i_quants::{IQ2_MAGNITUDES, grids, point, with_eighth_sign};
use compat::{BlockIQ1M, BlockIQ1S, BlockIQ2S, BlockIQ2XS, BlockIQ2XXS, f16};
use simt::byte_perm;

use super::{Fields, Format, Scale, SubBlock, TwoBytes, with_two_scales};

/// What names the 32 values of a pair. Each format puts its own bits into the two words.
#[derive(Clone, Copy, Zeroable)]
pub struct Points {
    words: [u32; 2],
    d: f16,
    high_bits: u8,
    scales: u8,
    first_word: u32,
}

impl Points {
    #[inline]
    fn new<const W: usize>(block: impl Fields<W>, words: [u32; 2], d: f16) -> Self {
        Self { words, d, high_bits: 0, scales: 0, first_word: block.first_word() }
    }

    /// The pair, given the `scales` of its sub-blocks and each of its eight words of `codes`. A stored scale `s`
    /// stands for `2s + 1`.
    #[inline]
    fn unpack<const W: usize, S: Scale>(
        self,
        scales: [u32; 2],
        codes: impl Fn(u32) -> u32,
    ) -> [SubBlock<W, S>; 2] {
        let odd_numbers = (scales[0] | scales[1] << 8) << 1 | 0x0101;
        let scales =
            S::stored(self.d).times_bytes(TwoBytes { word: odd_numbers, indices: [0, 1] }, 0);
        with_two_scales(scales, |which, i| codes(4 * which as u32 + self.first_word + i as u32))
    }

    #[inline]
    fn scale_nibbles(self) -> [u32; 2] {
        [self.scales & 0xF, self.scales >> 4].map(u32::from)
    }

    /// The low byte of the index of the point that has codes `word`, where the first of `words` has those bytes.
    #[inline]
    fn low_byte(self, word: u32) -> u32 {
        self.words[0] >> (8 * (word / 2)) & 0xFF
    }
}

/// Word `word` of a pair's codes, from the `point` that it shares with a neighbour, and its four `signs`.
#[inline]
fn signed_magnitudes(point: u32, word: u32, signs: u32) -> u32 {
    let [small, medium, large] = IQ2_MAGNITUDES;
    let positive = [small, medium, large, 0];
    let [positive, negative] = [positive, positive.map(u8::wrapping_neg)].map(u32::from_le_bytes);
    byte_perm(positive, negative, point >> (16 * (word % 2)) | spread_over_nibbles(signs & 0xF))
}

/// Moves bit `i` of four to bit 2 of nibble `i`. Each product is two shifted copies, of which a mask keeps parts.
#[inline]
fn spread_over_nibbles(bits: u32) -> u32 {
    let two_in_each_byte = (bits * (1 | 1 << 6)) & 0x0303;
    (two_in_each_byte * (1 << 2 | 1 << 5)) & 0x4444
}

/// The same for the 1-bit formats, whose levels move down by an eighth if `direction` is odd, and otherwise up.
#[inline]
fn moved_levels(index: u32, word: u32, direction: u32) -> u32 {
    let [up, down] = [[-7_i8, 1, 9, 0], [-9, -1, 7, 0]].map(bytemuck::cast);
    let levels = if direction & 1 == 0 { up } else { down };
    byte_perm(levels, 0, point(&grids::IQ1_S, index) >> (16 * (word % 2)))
}

/// `(scale + ½) / 4` is an odd number of eighths, and so is a level of the 1-bit formats.
const EIGHTH: f32 = 1.0 / 8.0;

impl Format for BlockIQ2XXS {
    const FIELDS: &[u32] = &[2, 8, 8, 8, 8, 8, 8, 8, 8];
    const BITS: u32 = 8;
    const HAS_GRID: bool = true;
    const UNIT: f32 = EIGHTH;
    type Packed<const W: usize> = Points;

    fn fetch<const W: usize>(block: impl Fields<W>, pair: u32) -> Points {
        Points::new(block, block.words(2 + 8 * pair), block.half(0))
    }

    fn unpack<const W: usize, S: Scale>(points: Points, _: u32) -> [SubBlock<W, S>; 2] {
        let [_, signs_and_scale] = points.words;
        points.unpack([signs_and_scale >> 28; 2], |word| {
            let signs = with_eighth_sign(signs_and_scale >> (7 * (word / 2)));
            let point = point(&grids::IQ2_XXS, points.low_byte(word));
            signed_magnitudes(point, word, signs >> (4 * (word % 2)))
        })
    }
}

impl Format for BlockIQ2XS {
    const FIELDS: &[u32] = &[2, 8, 8, 8, 8, 8, 8, 8, 8, 8];
    const BITS: u32 = 8;
    const HAS_GRID: bool = true;
    const SCALE_VALUES: u32 = 16;
    const UNIT: f32 = EIGHTH;
    type Packed<const W: usize> = Points;

    fn fetch<const W: usize>(block: impl Fields<W>, pair: u32) -> Points {
        let points = Points::new(block, block.words(2 + 8 * pair), block.half(0));
        Points { scales: block.byte(66, 8, pair), ..points }
    }

    fn unpack<const W: usize, S: Scale>(points: Points, _: u32) -> [SubBlock<W, S>; 2] {
        let [first, second] = points.words;
        points.unpack(points.scale_nibbles(), |word| {
            let bits = (if word < 4 { first } else { second }) >> (16 * (word / 2 % 2));
            let signs = with_eighth_sign(bits >> 9);
            signed_magnitudes(point(&grids::IQ2_XS, bits), word, signs >> (4 * (word % 2)))
        })
    }
}

impl Format for BlockIQ2S {
    const FIELDS: &[u32] = &[2, 16, 16, 16, 16, 8, 8];
    const BITS: u32 = 8;
    const HAS_GRID: bool = true;
    const SCALE_VALUES: u32 = 16;
    const UNIT: f32 = EIGHTH;
    type Packed<const W: usize> = Points;

    fn fetch<const W: usize>(block: impl Fields<W>, pair: u32) -> Points {
        let words = [block.word_of_pair(2, pair), block.word_of_pair(34, pair)];
        Points {
            high_bits: block.byte(66, 8, pair),
            scales: block.byte(74, 8, pair),
            ..Points::new(block, words, block.half(0))
        }
    }

    fn unpack<const W: usize, S: Scale>(points: Points, _: u32) -> [SubBlock<W, S>; 2] {
        let [_, signs] = points.words;
        points.unpack(points.scale_nibbles(), |word| {
            let high_bits = u32::from(points.high_bits) >> (2 * (word / 2));
            let point = point(&grids::IQ2_S, points.low_byte(word) | high_bits << 8);
            signed_magnitudes(point, word, signs >> (4 * word))
        })
    }
}

impl Format for BlockIQ1S {
    const FIELDS: &[u32] = &[2, 16, 16, 16];
    const BITS: u32 = 8;
    const HAS_GRID: bool = true;
    const UNIT: f32 = EIGHTH;
    type Packed<const W: usize> = Points;

    fn fetch<const W: usize>(block: impl Fields<W>, pair: u32) -> Points {
        let words = [block.word_of_pair(2, pair), block.word(34, 16, pair / 2)];
        Points::new(block, words, block.half(0))
    }

    fn unpack<const W: usize, S: Scale>(points: Points, pair: u32) -> [SubBlock<W, S>; 2] {
        let qh = points.words[1] >> (16 * (pair % 2));
        points.unpack([qh >> 12 & 7; 2], |word| {
            moved_levels(points.low_byte(word) | qh >> (3 * (word / 2)) << 8, word, qh >> 15)
        })
    }
}

impl Format for BlockIQ1M {
    const FIELDS: &[u32] = &[16, 16, 16, 8];
    const BITS: u32 = 8;
    const HAS_GRID: bool = true;
    const SCALE_VALUES: u32 = 16;
    const UNIT: f32 = EIGHTH;
    type Packed<const W: usize> = (Points, [u32; 2]);

    fn fetch<const W: usize>(block: impl Fields<W>, pair: u32) -> Self::Packed<W> {
        let words = [block.word_of_pair(0, pair), block.word(32, 16, pair / 2)];
        (Points::new(block, words, f16::ZERO), block.words(48))
    }

    fn unpack<const W: usize, S: Scale>(
        (points, [first, second]): Self::Packed<W>,
        pair: u32,
    ) -> [SubBlock<W, S>; 2] {
        let d = Self::unit(bytemuck::cast([first, second]));
        let scales =
            (if pair < 4 { first } else { second }) >> (16 * (pair / 2 % 2) + 6 * (pair % 2));
        let qh = points.words[1] >> (16 * (pair % 2));
        Points { d, ..points }.unpack(from_fn(|which| scales >> (3 * which) & 7), |word| {
            let nibble = qh >> (4 * (word / 2));
            moved_levels(points.low_byte(word) | nibble << 8, word, nibble >> 3)
        })
    }
}
