//! The formats with 32 values in a block, which is one pair.

use compat::{BlockQ4_0, BlockQ4_1, BlockQ5_0, BlockQ5_1, BlockQ8_0, BlockQ8_1, f16};

use super::{Fields, Format, Scale, SubBlock, halves, nibbles, splat, with_one_scale};

/// Word `i` of sub-block `which` of a block of 5-bit codes, where `qh` starts at the bits of word 0.
fn five_bits(qs: &[u32], qh: u32, which: usize, i: usize) -> u32 {
    // The product has the four bits at 4, 11, 18 and 25, which puts one of each on a byte's bit 4.
    const SPREAD: u32 = 1 << 4 | 1 << 11 | 1 << 18 | 1 << 25;
    let fifth_bits = qh >> (16 * which + 4 * i) & 0xF;
    nibbles(qs[i], which) | (fifth_bits * SPREAD) & splat(0x10)
}

// ANCHOR: q4_0
impl Format for BlockQ4_0 {
    const FIELDS: &[u32] = &[2, 16];
    const BITS: u32 = 4;
    type Packed<const W: usize> = (f16, [u32; W]);

    fn fetch<const W: usize>(block: impl Fields<W>, _: u32) -> Self::Packed<W> {
        (block.half(0), block.codes(2))
    }

    fn unpack<const W: usize, S: Scale>((d, qs): Self::Packed<W>, _: u32) -> [SubBlock<W, S>; 2] {
        with_one_scale(S::stored(d), S::none(), |_, i| qs[i])
    }
}
// ANCHOR_END: q4_0

impl Format for BlockQ4_1 {
    const FIELDS: &[u32] = &[4, 16];
    const BITS: u32 = 4;
    const HAS_MIN: bool = true;
    type Packed<const W: usize> = ([u32; 1], [u32; W]);

    fn fetch<const W: usize>(block: impl Fields<W>, _: u32) -> Self::Packed<W> {
        (block.words(0), block.codes(4))
    }

    fn unpack<const W: usize, S: Scale>(
        ([dm], qs): Self::Packed<W>,
        _: u32,
    ) -> [SubBlock<W, S>; 2] {
        let [d, m] = halves(dm).map(S::stored);
        with_one_scale(d, m, |_, i| qs[i])
    }
}

impl Format for BlockQ5_0 {
    const FIELDS: &[u32] = &[2, 4, 16];
    const BITS: u32 = 5;
    type Packed<const W: usize> = (f16, u32, [u32; W]);

    fn fetch<const W: usize>(block: impl Fields<W>, _: u32) -> Self::Packed<W> {
        let [qh] = block.words(2);
        (block.half(0), qh >> (4 * block.first_word()), block.codes(6))
    }

    fn unpack<const W: usize, S: Scale>(
        (d, qh, qs): Self::Packed<W>,
        _: u32,
    ) -> [SubBlock<W, S>; 2] {
        with_one_scale(S::stored(d), S::none(), |which, i| five_bits(&qs, qh, which, i))
    }
}

impl Format for BlockQ5_1 {
    const FIELDS: &[u32] = &[8, 16];
    const BITS: u32 = 5;
    const HAS_MIN: bool = true;
    type Packed<const W: usize> = (u32, u32, [u32; W]);

    fn fetch<const W: usize>(block: impl Fields<W>, _: u32) -> Self::Packed<W> {
        let [dm, qh] = block.words(0);
        (dm, qh >> (4 * block.first_word()), block.codes(8))
    }

    fn unpack<const W: usize, S: Scale>(
        (dm, qh, qs): Self::Packed<W>,
        _: u32,
    ) -> [SubBlock<W, S>; 2] {
        let [d, m] = halves(dm).map(S::stored);
        with_one_scale(d, m, |which, i| five_bits(&qs, qh, which, i))
    }
}

impl Format for BlockQ8_0 {
    const FIELDS: &[u32] = &[2, 16, 16];
    const BITS: u32 = 8;
    type Packed<const W: usize> = (f16, [[u32; W]; 2]);

    fn fetch<const W: usize>(block: impl Fields<W>, _: u32) -> Self::Packed<W> {
        (block.half(0), [block.codes(2), block.codes(18)])
    }

    fn unpack<const W: usize, S: Scale>((d, qs): Self::Packed<W>, _: u32) -> [SubBlock<W, S>; 2] {
        with_one_scale(S::stored(d), S::none(), |which, i| qs[which][i])
    }
}

impl Format for BlockQ8_1 {
    const FIELDS: &[u32] = &[2, 2, 16, 16];
    const BITS: u32 = 8;
    type Packed<const W: usize> = <BlockQ8_0 as Format>::Packed<W>;

    fn fetch<const W: usize>(block: impl Fields<W>, _: u32) -> Self::Packed<W> {
        (block.half(0), [block.codes(4), block.codes(20)])
    }

    fn unpack<const W: usize, S: Scale>(packed: Self::Packed<W>, pair: u32) -> [SubBlock<W, S>; 2] {
        BlockQ8_0::unpack(packed, pair)
    }
}
