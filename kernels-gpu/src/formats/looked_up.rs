//! The formats whose nibbles are looked up in a table, which fits in four registers.

use compat::{BlockIQ4NL, BlockIQ4XS, BlockMXFP4, BlockNVFP4, f16};
use simt::byte_perm;

use super::{Fields, Format, Scale, SubBlock, halves, with_one_scale, with_two_scales};

impl Format for BlockMXFP4 {
    const FIELDS: &[u32] = &[1, 16];
    const BITS: u32 = 8;
    const HAS_WIDE_SCALES: bool = true;
    type Packed<const W: usize> = (u8, [u32; W]);

    fn fetch<const W: usize>(block: impl Fields<W>, _: u32) -> Self::Packed<W> {
        (block.byte(0, 1, 0), block.codes(1))
    }

    fn unpack<const W: usize, S: Scale>((e, qs): Self::Packed<W>, _: u32) -> [SubBlock<W, S>; 2] {
        let codes = qs.map(|word| look_up(word, bytemuck::cast(Self::DOUBLED)));
        with_one_scale(S::nearest(Self::half_scale(e)), S::none(), |which, i| codes[i][which])
    }
}

impl Format for BlockIQ4NL {
    const FIELDS: &[u32] = &[2, 16];
    const BITS: u32 = 8;
    type Packed<const W: usize> = (f16, [u32; W]);

    fn fetch<const W: usize>(block: impl Fields<W>, _: u32) -> Self::Packed<W> {
        (block.half(0), block.codes(2))
    }

    fn unpack<const W: usize, S: Scale>((d, qs): Self::Packed<W>, _: u32) -> [SubBlock<W, S>; 2] {
        let codes = qs.map(|word| look_up(word, bytemuck::cast(Self::LEVELS)));
        with_one_scale(S::stored(d), S::none(), |which, i| codes[i][which])
    }
}

impl Format for BlockIQ4XS {
    const FIELDS: &[u32] = &[8, 16, 16, 16, 16, 16, 16, 16, 16];
    const BITS: u32 = 8;
    type Packed<const W: usize> = ([u32; 2], [u32; W]);

    fn fetch<const W: usize>(block: impl Fields<W>, pair: u32) -> Self::Packed<W> {
        (block.words(0), block.codes(8 + 16 * pair))
    }

    fn unpack<const W: usize, S: Scale>(
        ([d_and_tops, scale_nibbles], qs): Self::Packed<W>,
        pair: u32,
    ) -> [SubBlock<W, S>; 2] {
        let six_bits = scale_nibbles >> (4 * pair) & 0xF | (d_and_tops >> (16 + 2 * pair) & 3) << 4;
        let scale = S::stored(halves(d_and_tops)[0]).times_signed(six_bits as i8 - 32);
        let codes = qs.map(|word| look_up(word, bytemuck::cast(BlockIQ4NL::LEVELS)));
        with_one_scale(scale, S::none(), |which, i| codes[i][which])
    }
}

impl Format for BlockNVFP4 {
    const FIELDS: &[u32] = &[4, 16, 16];
    const BITS: u32 = 8;
    const SCALE_VALUES: u32 = 16;
    const UNIT: f32 = Self::SHIFTED_UNIT;
    type Packed<const W: usize> = (u32, [u32; 4]);

    fn fetch<const W: usize>(block: impl Fields<W>, pair: u32) -> Self::Packed<W> {
        const { assert!(W == 4, "a sub-block's words of codes aren't those that it is stored in") };
        (block.word(0, 4, 0), block.words(4 + 16 * pair))
    }

    fn unpack<const W: usize, S: Scale>(
        (scales, qs): Self::Packed<W>,
        pair: u32,
    ) -> [SubBlock<W, S>; 2] {
        let scale = |sub_block: u32| S::stored(Self::shifted((scales >> (8 * sub_block)) as u8));
        let codes = qs.map(|word| look_up(word, bytemuck::cast(BlockMXFP4::DOUBLED)));
        with_two_scales(Self::sub_blocks(pair).map(scale), |which, i| {
            codes[2 * which + i % 2][i / 2]
        })
    }
}

/// The bytes of `table` for the four low nibbles of `word`, and those for the four high ones.
///
/// `byte_perm` is a lookup of four nibbles in a table of eight bytes. So it looks in both halves of the
/// table, and a third one chooses between the answers by each nibble's top bit.
#[inline]
fn look_up(word: u32, table: [u32; 4]) -> [u32; 2] {
    let (low_bits, by_top_bits) = (word & 0x7777_7777, 0x3210_3210 | word >> 1 & 0x4444_4444);
    let [first_two_bytes, last_two_bytes] = [0, 16].map(|shift| {
        let in_first_half = byte_perm(table[0], table[1], low_bits >> shift);
        let in_second_half = byte_perm(table[2], table[3], low_bits >> shift);
        byte_perm(in_first_half, in_second_half, by_top_bits >> shift)
    });
    [0x6420, 0x7531].map(|every_other| byte_perm(first_two_bytes, last_two_bytes, every_other))
}
