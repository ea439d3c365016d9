//! The formats with 32 values in a block, which is one slice.

use core::array::from_fn;

use compat::{BlockQ4_0, BlockQ4_1, BlockQ5_0, BlockQ5_1, BlockQ8_0, BlockQ8_1, f16};

use super::{
    Float, Format, Run, centered, centered_from_top, centered_scale, halves, nibbles, splat,
};
use crate::layout::{BlockRef, Layout};

/// Both runs of a block, given word `i` of the codes of each.
fn runs(scale: f32, min: f32, word: impl Fn(usize, usize) -> u32) -> [Run; 2] {
    from_fn(|run| Run { codes: from_fn(|i| word(run, i)), scale, min })
}

/// Word `i` of a run of 5-bit codes.
fn five_bits(qs: [u32; 4], qh: u32, run: usize, i: usize) -> u32 {
    // The product has the four bits at 4, 11, 18 and 25, which puts one of each on a byte's bit 4.
    const SPREAD: u32 = 1 << 4 | 1 << 11 | 1 << 18 | 1 << 25;
    let fifth_bits = qh >> (16 * run + 4 * i) & 0xF;
    nibbles(qs[i], run) | (fifth_bits * SPREAD) & splat(0x10)
}

// ANCHOR: q4_0
impl Format for BlockQ4_0 {
    const FIELDS: &[u32] = &[2, 16];
    const HAS_MIN: bool = false;
    type Packed = (f16, [u32; 4]);

    fn fetch<L: Layout>(block: BlockRef<Self, L>, _: u32) -> Self::Packed {
        (block.half(0), block.words(2))
    }

    fn unpack((d, qs): Self::Packed, _: u32) -> [Run; 2] {
        runs(centered_scale(d.widen(), 4), 0.0, |run, i| {
            centered_from_top(qs[i] << (4 - 4 * run), 4)
        })
    }
}
// ANCHOR_END: q4_0

impl Format for BlockQ4_1 {
    const FIELDS: &[u32] = &[4, 16];
    const HAS_MIN: bool = true;
    type Packed = ([u32; 1], [u32; 4]);

    fn fetch<L: Layout>(block: BlockRef<Self, L>, _: u32) -> Self::Packed {
        (block.words(0), block.words(4))
    }

    fn unpack(([dm], qs): Self::Packed, _: u32) -> [Run; 2] {
        let [d, m] = halves(dm);
        runs(d, m, |run, i| nibbles(qs[i], run))
    }
}

impl Format for BlockQ5_0 {
    const FIELDS: &[u32] = &[2, 4, 16];
    const HAS_MIN: bool = false;
    type Packed = (f16, [u32; 1], [u32; 4]);

    fn fetch<L: Layout>(block: BlockRef<Self, L>, _: u32) -> Self::Packed {
        (block.half(0), block.words(2), block.words(6))
    }

    fn unpack((d, [qh], qs): Self::Packed, _: u32) -> [Run; 2] {
        runs(centered_scale(d.widen(), 5), 0.0, |run, i| centered(five_bits(qs, qh, run, i), 5))
    }
}

impl Format for BlockQ5_1 {
    const FIELDS: &[u32] = &[8, 16];
    const HAS_MIN: bool = true;
    type Packed = ([u32; 2], [u32; 4]);

    fn fetch<L: Layout>(block: BlockRef<Self, L>, _: u32) -> Self::Packed {
        (block.words(0), block.words(8))
    }

    fn unpack(([dm, qh], qs): Self::Packed, _: u32) -> [Run; 2] {
        let [d, m] = halves(dm);
        runs(d, m, |run, i| five_bits(qs, qh, run, i))
    }
}

impl Format for BlockQ8_0 {
    const FIELDS: &[u32] = &[2, 16, 16];
    const HAS_MIN: bool = false;
    type Packed = (f16, [[u32; 4]; 2]);

    fn fetch<L: Layout>(block: BlockRef<Self, L>, _: u32) -> Self::Packed {
        (block.half(0), [block.words(2), block.words(18)])
    }

    fn unpack((d, qs): Self::Packed, _: u32) -> [Run; 2] {
        runs(d.widen(), 0.0, |run, i| qs[run][i])
    }
}

impl Format for BlockQ8_1 {
    const FIELDS: &[u32] = &[2, 2, 16, 16];
    const HAS_MIN: bool = false;
    type Packed = <BlockQ8_0 as Format>::Packed;

    fn fetch<L: Layout>(block: BlockRef<Self, L>, _: u32) -> Self::Packed {
        (block.half(0), [block.words(4), block.words(20)])
    }

    fn unpack(packed: Self::Packed, slice: u32) -> [Run; 2] {
        BlockQ8_0::unpack(packed, slice)
    }
}
