//! The formats whose nibbles are looked up in a table, which fits in four registers.

use compat::{BlockIQ4NL, BlockMXFP4, f16};
use simt::byte_perm;

use super::{Fields, Format, Scale, SubBlock, with_one_scale};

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
