//! The K-quants, whose block is a super-block. A pair is two sub-blocks whose codes share 16 bytes.

use core::array::from_fn;

use compat::{BlockQ2K, BlockQ3K, BlockQ4K, BlockQ5K, BlockQ6K, f16};

use super::{Fields, Format, Scale, SubBlock, TwoBytes, halves, merge, nibbles, splat};

/// Below six bits, a byte holds values that are 32 apart: so two pairs make 64 neighbouring values.
#[inline]
pub(super) fn sub_blocks_32_apart(pair: u32) -> [u32; 2] {
    let first = pair / 2 * 4 + pair % 2;
    [first, first + 2]
}

/// Where such a pair's field starts, among the 64 bytes that have two bits of each value.
#[inline]
pub(super) fn two_bit_field(pair: u32) -> u32 {
    32 * (pair / 4) + 16 * (pair % 2)
}

/// Where in those bytes its first (0) or second (1) sub-block lies.
#[inline]
pub(super) fn two_bit_shift(pair: u32, which: usize) -> u32 {
    4 * (pair / 2 % 2) + 2 * which as u32
}

impl Format for BlockQ2K {
    const FIELDS: &[u32] = &[16, 16, 16, 16, 16, 4];
    const BITS: u32 = 2;
    const HAS_MIN: bool = true;
    const SCALE_VALUES: u32 = 16;
    type Packed<const W: usize> = (u32, [u32; W], u32);

    fn fetch<const W: usize>(block: impl Fields<W>, pair: u32) -> Self::Packed<W> {
        (block.word(0, 16, pair / 2), block.codes(16 + two_bit_field(pair)), block.word(80, 4, 0))
    }

    fn unpack<const W: usize, S: Scale>(
        (scales, qs, units): Self::Packed<W>,
        pair: u32,
    ) -> [SubBlock<W, S>; 2] {
        let ours = scales >> (8 * (pair % 2));
        let bytes = [0, 1].map(|kind| TwoBytes { word: nibbles(ours, kind), indices: [0, 2] });
        let [scales, mins] = S::with_minimums(halves(units), bytes, Self::MIDDLE);
        from_fn(|which| SubBlock {
            codes: qs.map(|word| word >> two_bit_shift(pair, which)),
            scale: scales[which],
            min: mins[which],
        })
    }

    fn sub_blocks(pair: u32) -> [u32; 2] {
        sub_blocks_32_apart(pair)
    }
}

impl Format for BlockQ3K {
    const FIELDS: &[u32] = &[16, 16, 16, 16, 16, 16, 8, 4, 2];
    const BITS: u32 = 3;
    const SCALE_VALUES: u32 = 16;
    type Packed<const W: usize> = ([u32; W], [u32; W], [u32; 2], f16);

    fn fetch<const W: usize>(block: impl Fields<W>, pair: u32) -> Self::Packed<W> {
        let hmask = block.codes(16 * (pair % 2));
        let qs = block.codes(32 + two_bit_field(pair));
        let scales = [block.word(96, 8, pair / 2 % 2), block.word(104, 4, 0)];
        (hmask, qs, scales, block.half(108))
    }

    fn unpack<const W: usize, S: Scale>(
        (hmask, qs, [scale_nibbles, scale_tops], d): Self::Packed<W>,
        pair: u32,
    ) -> [SubBlock<W, S>; 2] {
        let quarter = pair / 2;
        // The pair's scales are bytes 0 and 2 of these words, or bytes 1 and 3.
        let [lows, tops] = [scale_nibbles, scale_tops].map(|word| word >> (8 * (pair % 2)));
        let word = nibbles(lows, quarter as usize / 2) | (tops >> (2 * quarter) & splat(3)) << 4;
        let scales = S::stored(d).times_bytes(TwoBytes { word, indices: [0, 2] }, 32);
        from_fn(|which| {
            let eighth = 2 * quarter + which as u32;
            let low_bits = |i: usize| qs[i] >> two_bit_shift(pair, which);
            let third_bits = |i: usize| hmask[i] >> eighth << 2;
            let codes = from_fn(|i| merge(splat(3), low_bits(i), third_bits(i)));
            SubBlock { codes, scale: scales[which], min: S::none() }
        })
    }

    fn sub_blocks(pair: u32) -> [u32; 2] {
        sub_blocks_32_apart(pair)
    }
}

/// A pair of Q4_K or Q5_K, given the block's first 16 bytes and word `i` of each sub-block's codes.
fn with_minimums<F: Format, const W: usize, S: Scale>(
    header: [u32; 4],
    pair: u32,
    word: impl Fn(usize, usize) -> u32,
) -> [SubBlock<W, S>; 2] {
    // The 6-bit scales (0) or minimums (1) of this pair's half of the block, one in each byte.
    let six_bits = |kind: usize| {
        let first_half = header[1 + kind];
        if pair < 4 {
            first_half & splat(0x3F)
        } else {
            nibbles(header[3], kind) | first_half >> 2 & splat(0x30)
        }
    };
    let first = pair & 2;
    let bytes = [0, 1].map(|kind| TwoBytes { word: six_bits(kind), indices: [first, first + 1] });
    let [scales, mins] = S::with_minimums(halves(header[0]), bytes, F::MIDDLE);
    from_fn(|which| SubBlock {
        codes: from_fn(|i| word(which, i)),
        scale: scales[which],
        min: mins[which],
    })
}

impl Format for BlockQ4K {
    const FIELDS: &[u32] = &[16; 9];
    const BITS: u32 = 4;
    const HAS_MIN: bool = true;
    const MIDDLE: u32 = 8;
    type Packed<const W: usize> = ([u32; 4], [u32; W]);

    fn fetch<const W: usize>(block: impl Fields<W>, pair: u32) -> Self::Packed<W> {
        (block.words(0), block.codes(16 + 16 * pair))
    }

    fn unpack<const W: usize, S: Scale>(
        (header, qs): Self::Packed<W>,
        pair: u32,
    ) -> [SubBlock<W, S>; 2] {
        with_minimums::<Self, W, S>(header, pair, |_, i| qs[i])
    }

    fn sub_blocks(pair: u32) -> [u32; 2] {
        sub_blocks_32_apart(pair)
    }
}

impl Format for BlockQ5K {
    const FIELDS: &[u32] = &[16; 11];
    const BITS: u32 = 5;
    const HAS_MIN: bool = true;
    const MIDDLE: u32 = 16;
    type Packed<const W: usize> = ([u32; 4], [u32; W], [u32; W]);

    fn fetch<const W: usize>(block: impl Fields<W>, pair: u32) -> Self::Packed<W> {
        (block.words(0), block.codes(16 + 16 * (pair % 2)), block.codes(48 + 16 * pair))
    }

    fn unpack<const W: usize, S: Scale>(
        (header, qh, qs): Self::Packed<W>,
        pair: u32,
    ) -> [SubBlock<W, S>; 2] {
        let first_bit = pair / 2 * 2;
        with_minimums::<Self, W, S>(header, pair, |which, i| {
            let fifth_bits = qh[i] >> first_bit << (4 - which) & splat(0x10);
            nibbles(qs[i], which) | fifth_bits
        })
    }

    fn sub_blocks(pair: u32) -> [u32; 2] {
        sub_blocks_32_apart(pair)
    }
}

impl Format for BlockQ6K {
    const FIELDS: &[u32] = &[16, 16, 16, 16, 16, 16, 16, 16, 16, 16, 16, 16, 16, 2];
    const BITS: u32 = 6;
    const SCALE_VALUES: u32 = 16;
    type Packed<const W: usize> = ([u32; W], [u32; W], [i8; 2], f16);

    fn fetch<const W: usize>(block: impl Fields<W>, pair: u32) -> Self::Packed<W> {
        let qh = block.codes(128 + two_bit_field(pair));
        let scales = Self::sub_blocks(pair).map(|index| block.byte(192, 16, index).cast_signed());
        (block.codes(16 * pair), qh, scales, block.half(208))
    }

    fn unpack<const W: usize, S: Scale>(
        (ql, qh, scales, d): Self::Packed<W>,
        pair: u32,
    ) -> [SubBlock<W, S>; 2] {
        from_fn(|which| {
            let low_bits = |i: usize| ql[i] >> (4 * which);
            let top_bits = |i: usize| qh[i] >> (pair & 2) << (4 - 4 * which);
            SubBlock {
                codes: from_fn(|i| merge(splat(0x0F), low_bits(i), top_bits(i))),
                scale: S::stored(d).times_signed(scales[which]),
                min: S::none(),
            }
        })
    }

    /// A pair's high nibbles are the values 64 past its low ones.
    fn sub_blocks(pair: u32) -> [u32; 2] {
        let first = pair / 4 * 8 + pair % 4;
        [first, first + 4]
    }
}
