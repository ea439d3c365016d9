//! The K-quants, whose block is a span. Slice `s` is bytes `16·s..16·s + 16` of its nibbles.

use core::array::from_fn;

use compat::{BlockQ4K, BlockQ5K, BlockQ6K, f16};

use super::{Fields, Format, Run, Scale, halves, nibbles, splat};

/// In Q4_K and Q5_K, two slices hold two sub-blocks of 32: each has one half of both.
fn halves_of_two_sub_blocks(slice: u32) -> [u32; 2] {
    let first = slice / 2 * 4 + slice % 2;
    [first, first + 2]
}

/// The runs of a Q4_K or Q5_K slice, given the block's first 16 bytes and word `i` of each run's codes.
fn runs_with_minimums<const W: usize, S: Scale>(
    header: [u32; 4],
    slice: u32,
    word: impl Fn(usize, usize) -> u32,
) -> [Run<W, S>; 2] {
    let [d, dmin] = halves(header[0]);
    // The 6-bit scales (0) or minimums (1) of this slice's half of the block, one in each byte.
    let six_bits = |which: usize| {
        let first_half = header[1 + which];
        if slice < 4 {
            first_half & splat(0x3F)
        } else {
            nibbles(header[3], which) | first_half >> 2 & splat(0x30)
        }
    };
    let scales = S::stored(d).times_bytes(six_bits(0), slice / 2 % 2);
    let mins = S::stored(-dmin).times_bytes(six_bits(1), slice / 2 % 2);
    from_fn(|run| Run { codes: from_fn(|i| word(run, i)), scale: scales[run], min: mins[run] })
}

impl Format for BlockQ4K {
    const FIELDS: &[u32] = &[16; 9];
    const BITS: u32 = 4;
    const HAS_MIN: bool = true;
    type Packed<const W: usize> = ([u32; 4], [u32; W]);

    fn fetch<const W: usize>(block: impl Fields<W>, slice: u32) -> Self::Packed<W> {
        (block.words(0), block.codes(16 + 16 * slice))
    }

    fn unpack<const W: usize, S: Scale>(
        (header, qs): Self::Packed<W>,
        slice: u32,
    ) -> [Run<W, S>; 2] {
        runs_with_minimums(header, slice, |_, i| qs[i])
    }

    fn runs(slice: u32) -> [u32; 2] {
        halves_of_two_sub_blocks(slice)
    }
}

impl Format for BlockQ5K {
    const FIELDS: &[u32] = &[16; 11];
    const BITS: u32 = 5;
    const HAS_MIN: bool = true;
    type Packed<const W: usize> = ([u32; 4], [u32; W], [u32; W]);

    fn fetch<const W: usize>(block: impl Fields<W>, slice: u32) -> Self::Packed<W> {
        (block.words(0), block.codes(16 + 16 * (slice % 2)), block.codes(48 + 16 * slice))
    }

    fn unpack<const W: usize, S: Scale>(
        (header, qh, qs): Self::Packed<W>,
        slice: u32,
    ) -> [Run<W, S>; 2] {
        let first_sub_block = slice / 2 * 2;
        let fifth_bits = |run: usize, i: usize| qh[i] >> first_sub_block << (4 - run) & splat(0x10);
        runs_with_minimums(header, slice, |run, i| nibbles(qs[i], run) | fifth_bits(run, i))
    }

    fn runs(slice: u32) -> [u32; 2] {
        halves_of_two_sub_blocks(slice)
    }
}

impl Format for BlockQ6K {
    const FIELDS: &[u32] = &[16, 16, 16, 16, 16, 16, 16, 16, 16, 16, 16, 16, 16, 2];
    const BITS: u32 = 6;
    const SCALE_VALUES: u32 = 16;
    type Packed<const W: usize> = ([u32; W], [u32; W], [i8; 2], f16);

    fn fetch<const W: usize>(block: impl Fields<W>, slice: u32) -> Self::Packed<W> {
        let qh = block.codes(128 + 32 * (slice / 4) + 16 * (slice % 2));
        let scales = Self::runs(slice).map(|run| block.byte(192, run));
        (block.codes(16 * slice), qh, scales, block.half(208))
    }

    fn unpack<const W: usize, S: Scale>(
        (ql, qh, scales, d): Self::Packed<W>,
        slice: u32,
    ) -> [Run<W, S>; 2] {
        let top_bits = |run: usize, i: usize| qh[i] >> (slice & 2) << (4 - 4 * run) & splat(0x30);
        from_fn(|run| Run {
            codes: from_fn(|i| nibbles(ql[i], run) | top_bits(run, i)),
            scale: S::stored(d).times_signed(scales[run]),
            min: S::none(),
        })
    }

    /// A slice's high nibbles are the values 64 past its low ones.
    fn runs(slice: u32) -> [u32; 2] {
        let first = slice / 4 * 8 + slice % 4;
        [first, first + 4]
    }
}
