//! The I-quants of three bits. A point of their grids is a word of four magnitudes, and needs only its signs.

use bytemuck::Zeroable;
use compat::i_quants::{grids, point, with_eighth_sign};
use compat::{BlockIQ3S, BlockIQ3XXS, f16};

use super::{Fields, Format, Scale, SubBlock, bits_as_bytes, with_one_scale};

/// What names the 32 values of a pair.
#[derive(Clone, Copy, Zeroable)]
pub struct Points {
    /// The low bytes of the indices: a word for each sub-block.
    low_bytes: [u32; 2],
    signs: u32,
    d: f16,
    ninth_bits: u8,
    scales: u8,
    first_word: u32,
}

impl Points {
    /// What both formats have, where the signs start at `signs_offset`.
    #[inline]
    fn fetch<const W: usize>(block: impl Fields<W>, pair: u32, signs_offset: u32) -> Self {
        Self {
            low_bytes: block.words(2 + 8 * pair),
            signs: block.word_of_pair(signs_offset, pair),
            d: block.half(0),
            ninth_bits: 0,
            scales: 0,
            first_word: block.first_word(),
        }
    }

    /// The pair, whose stored `scale` stands for `2·scale + 1`. `signs` has those of each of its eight words.
    #[inline]
    fn unpack<const W: usize, S: Scale, const POINTS: usize>(
        self,
        grid: &[u32; POINTS],
        scale: u32,
        signs: impl Fn(u32) -> u32,
    ) -> [SubBlock<W, S>; 2] {
        let scale = S::stored(self.d).times_signed(2 * scale as i8 + 1);
        with_one_scale(scale, S::none(), |which, i| {
            let within = self.first_word + i as u32;
            let word = 4 * which as u32 + within;
            let low_byte = self.low_bytes[which] >> (8 * within) & 0xFF;
            let magnitudes = point(grid, low_byte | u32::from(self.ninth_bits) >> word << 8);
            // To negate is to flip and add one. No magnitude is zero, so that carries into no other byte.
            let ones = bits_as_bytes(signs(word));
            (magnitudes ^ (ones * 0xFF)) + ones
        })
    }
}

impl Format for BlockIQ3XXS {
    const FIELDS: &[u32] = &[2, 8, 8, 8, 8, 8, 8, 8, 8, 16, 16];
    const BITS: u32 = 8;
    const HAS_GRID: bool = true;
    /// `(scale + ½) / 2` is an odd number of quarters.
    const UNIT: f32 = 1.0 / 4.0;
    type Packed<const W: usize> = Points;

    fn fetch<const W: usize>(block: impl Fields<W>, pair: u32) -> Points {
        Points::fetch(block, pair, 66)
    }

    fn unpack<const W: usize, S: Scale>(points: Points, _: u32) -> [SubBlock<W, S>; 2] {
        points.unpack(&grids::IQ3_XXS, points.signs >> 28, |word| {
            with_eighth_sign(points.signs >> (7 * (word / 2))) >> (4 * (word % 2))
        })
    }
}

impl Format for BlockIQ3S {
    const FIELDS: &[u32] = &[2, 8, 8, 8, 8, 8, 8, 8, 8, 8, 16, 16, 4];
    const BITS: u32 = 8;
    const HAS_GRID: bool = true;
    type Packed<const W: usize> = Points;

    fn fetch<const W: usize>(block: impl Fields<W>, pair: u32) -> Points {
        Points {
            ninth_bits: block.byte(66, 8, pair),
            scales: block.byte(106, 4, pair / 2),
            ..Points::fetch(block, pair, 74)
        }
    }

    fn unpack<const W: usize, S: Scale>(points: Points, pair: u32) -> [SubBlock<W, S>; 2] {
        let scale = u32::from(points.scales) >> (4 * (pair % 2)) & 0xF;
        points.unpack(&grids::IQ3_S, scale, |word| points.signs >> (4 * word))
    }
}
