//! The formats that have one scale and only two to four codes, which become signed bytes.

use compat::{BlockQ1_0, BlockQ2_0, BlockTQ1_0, BlockTQ2_0, f16};
use simt::byte_perm;

use super::k_quants::{sub_blocks_32_apart, two_bit_field, two_bit_shift};
use super::{Fields, Format, Scale, SubBlock, bits_as_bytes, splat, with_one_scale};

/// Each byte less one. With its top bit as a loan, a zero borrows nothing from the next.
#[inline]
fn less_one(bytes: u32) -> u32 {
    (bytes + splat(0x7F)) ^ splat(0x80)
}

impl Format for BlockQ1_0 {
    const FIELDS: &[u32] = &[2, 16];
    const BITS: u32 = 8;
    type Packed<const W: usize> = (f16, u32);

    fn fetch<const W: usize>(block: impl Fields<W>, pair: u32) -> (f16, u32) {
        (block.half(0), block.word(2, 16, pair) >> (4 * block.first_word()))
    }

    fn unpack<const W: usize, S: Scale>((d, bits): (f16, u32), _: u32) -> [SubBlock<W, S>; 2] {
        // 1 becomes 0x01, and 0 becomes 0xFF.
        with_one_scale(S::stored(d), S::none(), |which, i| {
            !(bits_as_bytes(bits >> (16 * which + 4 * i)) * 0xFE)
        })
    }
}

impl Format for BlockQ2_0 {
    const FIELDS: &[u32] = &[2, 8, 8];
    const BITS: u32 = 8;
    type Packed<const W: usize> = (f16, [u32; 2]);

    fn fetch<const W: usize>(block: impl Fields<W>, pair: u32) -> Self::Packed<W> {
        (block.half(0), block.words(2 + 8 * pair).map(|word| word >> (8 * block.first_word())))
    }

    fn unpack<const W: usize, S: Scale>((d, qs): Self::Packed<W>, _: u32) -> [SubBlock<W, S>; 2] {
        let table = bytemuck::cast([-1_i8, 0, 1, 2]);
        with_one_scale(S::stored(d), S::none(), |which, i| {
            // A byte's four codes are moved apart, to a nibble each.
            let byte = qs[which] >> (8 * i) & 0xFF;
            let two_in_each_byte = (byte | byte << 4) & 0x0F0F;
            byte_perm(table, 0, (two_in_each_byte | two_in_each_byte << 2) & 0x3333)
        })
    }
}

impl Format for BlockTQ2_0 {
    const FIELDS: &[u32] = &[16, 16, 16, 16, 2];
    const BITS: u32 = 8;
    type Packed<const W: usize> = (f16, [u32; W]);

    fn fetch<const W: usize>(block: impl Fields<W>, pair: u32) -> Self::Packed<W> {
        (block.half(64), block.codes(two_bit_field(pair)))
    }

    fn unpack<const W: usize, S: Scale>(
        (d, qs): Self::Packed<W>,
        pair: u32,
    ) -> [SubBlock<W, S>; 2] {
        with_one_scale(S::stored(d), S::none(), |which, i| {
            less_one(qs[i] >> two_bit_shift(pair, which) & splat(3))
        })
    }

    fn sub_blocks(pair: u32) -> [u32; 2] {
        sub_blocks_32_apart(pair)
    }
}

/// The pairs of TQ1_0 whose sub-blocks are one digit of its first two fields. The others are digits of the third.
const WIDE_PAIRS: u32 = 5;

impl Format for BlockTQ1_0 {
    const FIELDS: &[u32] = &[16, 16, 16, 4, 2];
    const BITS: u32 = 8;
    type Packed<const W: usize> = (f16, [[u32; W]; 2], u32, u32);

    fn fetch<const W: usize>(block: impl Fields<W>, pair: u32) -> Self::Packed<W> {
        let fields = if pair < WIDE_PAIRS { [0, 16] } else { [32, 32] };
        let qs = fields.map(|offset| block.codes(offset));
        (block.half(52), qs, block.word(48, 4, 0), block.first_word())
    }

    fn unpack<const W: usize, S: Scale>(
        (d, qs, qh, first_word): Self::Packed<W>,
        pair: u32,
    ) -> [SubBlock<W, S>; 2] {
        with_one_scale(S::stored(d), S::none(), |which, i| {
            let (bytes, digit) = match (pair, which) {
                (..WIDE_PAIRS, _) => (qs[which][i], pair),
                (7, 1) => (qh, first_word + i as u32),
                _ => (qs[which][i], 2 * (pair - WIDE_PAIRS) + which as u32),
            };
            less_one(ternary_digits(bytes, digit))
        })
    }
}

/// One `digit` of each byte, taken as a fraction in base 3. Every other byte is left out, to make room for the products.
#[inline]
fn ternary_digits(bytes: u32, digit: u32) -> u32 {
    const EVERY_OTHER: u32 = 0x00FF_00FF;
    const HIGH_BYTES_BY_TURNS: u32 = 0x7351;
    let power_of_three = byte_perm(u32::from_le_bytes([1, 3, 9, 27]), 81, digit) & 0xFF;
    let [even, odd] = [bytes, bytes >> 8].map(|bytes| {
        let from_that_digit_on = ((bytes & EVERY_OTHER) * power_of_three) & EVERY_OTHER;
        3 * from_that_digit_on
    });
    byte_perm(even, odd, HIGH_BYTES_BY_TURNS)
}
