//! Every block format, seen the same way: as a byte for each code, with a scale.
//!
//! A *sub-block* is 16 neighbouring values, the most that share a scale in every format. A *pair* is the
//! two sub-blocks that are stored together, such as the low and high nibbles of 16 bytes: the unit that
//! one thread fetches and unpacks. Eight pairs are a *super-block* of 256 values.
//!
//! Fetching and unpacking are separate steps, so that a kernel can have many loads under way before
//! it needs the first.
//!
//! A format is one implementation of [`Format`], and its place in the [`lists`].

mod byte_block;
mod float;
#[cfg(feature = "matmul-parts")]
pub mod fragments;
mod iq2;
mod iq3;
mod k_quants;
pub mod kind;
pub mod layout;
mod legacy;
pub mod lists;
mod looked_up;
mod low_bit;
pub mod marlin;
mod matrix;
#[cfg(feature = "matmul-parts")]
pub mod quad_scales;
mod scale;
mod unaligned;

use core::array::from_fn;

pub use byte_block::ByteBlock;
use bytemuck::Zeroable;
use compat::{Block, Quantized, f16};
pub use float::Float;
pub use matrix::{Matrix, MatrixMut};
pub use scale::{Scale, TwoBytes};
use simt::{Half2, lop3};

/// The values in a sub-block.
pub const SUB_BLOCK: u32 = 16;
/// The values in a pair of sub-blocks.
pub const PAIR: u32 = 2 * SUB_BLOCK;
/// The values in a super-block.
pub const SUPER_BLOCK: u32 = 256;
/// The pairs in a super-block.
pub const SUPER_BLOCK_PAIRS: u32 = SUPER_BLOCK / PAIR;

/// `W` words of a sub-block of weights, with their scale and minimum: by default, all of it.
#[derive(Clone, Copy, Debug)]
pub struct SubBlock<const W: usize = 4, S = f32> {
    /// A byte for each code, in the order of the values.
    pub codes: [u32; W],
    /// The step between codes.
    pub scale: S,
    /// Zero unless the format [has minimums](Format::HAS_MIN).
    pub min: S,
}

/// Reads one block, whose fields are named by their offsets in ggml's struct. Of each field of codes
/// it takes `W` words: all four for `dp4a`, and one for a tensor core, whose lanes share a row.
pub trait Fields<const W: usize>: Copy {
    /// The first of the words that it takes.
    fn first_word(self) -> u32;
    /// Its words of a field of 16 bytes of codes.
    fn codes(self, offset: u32) -> [u32; W];
    /// A whole field of `N` words.
    fn words<const N: usize>(self, offset: u32) -> [u32; N];
    /// Word `index` of a field of `length` bytes.
    fn word(self, offset: u32, length: u32, index: u32) -> u32;
    /// The word of pair `pair`, where two fields of 16 bytes from `offset` on have one for each.
    fn word_of_pair(self, offset: u32, pair: u32) -> u32 {
        self.word(offset + 16 * (pair / 4), 16, pair % 4)
    }
    /// A field that is an f16.
    fn half(self, offset: u32) -> f16;
    /// Byte `index` of a field of `length` bytes.
    fn byte(self, offset: u32, length: u32, index: u32) -> u8;
}

// ANCHOR: format
/// A block format that kernels can decode.
pub trait Format: Block + Quantized {
    /// The lengths of the fields that the block is read in, from its first byte to its last. Each is a
    /// power of two up to 16, and together they can make any size.
    const FIELDS: &[u32];
    /// The bits of a code. Codes of 8 are signed, as are those from a table. All others count up from zero.
    const BITS: u32;
    /// Whether values have a minimum added.
    const HAS_MIN: bool = false;
    /// How many neighbouring values share a scale: 16 or 32.
    const SCALE_VALUES: u32 = 32;
    /// A power of two that all values are multiplied by. A scale that included it could be too small for an f16.
    const UNIT: f32 = 1.0;
    /// Whether scales have the range of an f32, rather than that of an f16.
    const HAS_WIDE_SCALES: bool = false;
    /// Whether unpacking loads points of a grid, which take many registers while they are on their way.
    const HAS_GRID: bool = false;
    /// The code whose value stands in for the minimum in f16s: see [`Scale::with_minimums`].
    const MIDDLE: u32 = 0;

    /// A pair as it comes from memory.
    type Packed<const W: usize>: Copy + Zeroable;

    /// Loads pair `pair` of a block.
    fn fetch<const W: usize>(block: impl Fields<W>, pair: u32) -> Self::Packed<W>;

    /// Decodes what [`fetch`](Self::fetch) gave for pair `pair` of a block. Each value is
    /// `UNIT · (scale · (code − ZERO) + min)`. Its code starts at bit [`code_shift`] of its byte, whose
    /// other bits mean nothing: the caller has to mask them anyway, and can do so for free.
    fn unpack<const W: usize, S: Scale>(packed: Self::Packed<W>, pair: u32) -> [SubBlock<W, S>; 2];

    /// Which sub-blocks of a row are in its pair `pair`. Four pairs always make 128 neighbouring values.
    fn sub_blocks(pair: u32) -> [u32; 2] {
        [2 * pair, 2 * pair + 1]
    }
}
// ANCHOR_END: format

/// The pairs in a block of `F`.
pub const fn pairs_in_block<F: Format>() -> u32 {
    const {
        assert!(
            matches!(F::VALUES, 32 | 64 | 128 | 256),
            "a super-block must be whole blocks of whole pairs"
        )
    };
    F::VALUES as u32 / PAIR
}

/// Whether a pair is 32 neighbouring values with one scale.
pub fn pair_has_one_scale<F: Format>() -> bool {
    F::SCALE_VALUES == PAIR && F::sub_blocks(0) == [0, 1]
}

/// Where in its byte a code of a pair's first (0) or second (1) sub-block lies: nibbles stay where they are.
pub const fn code_shift<F: Format>(which: usize) -> u32 {
    if F::BITS == 4 { 4 * which as u32 } else { 0 }
}

/// Decodes what was fetched for pair `pair` of a row, so that each value is `scale · code + min`, with
/// codes that are signed bytes.
pub fn unpack<F: Format>(packed: F::Packed<4>, pair: u32) -> [SubBlock; 2] {
    unpack_words::<F, 4>(packed, pair)
}

/// [`unpack`], for `W` words of each sub-block.
fn unpack_words<F: Format, const W: usize>(packed: F::Packed<W>, pair: u32) -> [SubBlock<W>; 2] {
    let sub_blocks: [SubBlock<W>; 2] = F::unpack(packed, pair % pairs_in_block::<F>());
    from_fn(|which| {
        let SubBlock { codes, scale, min } = sub_blocks[which];
        let (scale, min) = (scale * F::UNIT, min * F::UNIT);
        let (shift, spare_bits) = (code_shift::<F>(which), 8 - F::BITS);
        if F::ZERO == 0 {
            let codes = codes.map(|word| word >> shift & splat(0xFF >> spare_bits));
            return SubBlock { codes, scale, min };
        }
        // No instruction subtracts ZERO from four bytes at once. But with a code at the top of its byte,
        // flipping the top bit does that, and the scale can undo the shift without any loss.
        let codes = codes.map(|word| {
            let at_the_top = word << (spare_bits - shift);
            lop3::<MASK_THEN_FLIP>(at_the_top, splat(0xFF << spare_bits), splat(0x80))
        });
        SubBlock { codes, scale: scale * (1.0 / (1 << spare_bits) as f32), min }
    })
}

/// The values of a sub-block that [`unpack`] gave, with ggml's bits.
pub fn values<F: Format>(sub_block: SubBlock) -> [f32; SUB_BLOCK as usize] {
    from_fn(|i| {
        let scaled = sub_block.scale * f32::from(signed_byte(&sub_block.codes, i));
        // Adding a zero instead would turn −0 into +0, which ggml doesn't.
        if F::HAS_MIN { scaled + sub_block.min } else { scaled }
    })
}

/// Whether a scale was too small for an f16, and values that aren't zero are lost with it. That takes
/// [wide scales](Format::HAS_WIDE_SCALES): all others are multiples of the least f16.
pub fn vanishes<F: Format>(
    SubBlock { codes: [a, b, c, d], scale, .. }: SubBlock<4, Half2>,
) -> bool {
    F::HAS_WIDE_SCALES && scale.0 == 0 && a | b | c | d != 0
}

/// Byte `index` of `words`.
#[inline]
pub fn signed_byte(words: &[u32], index: usize) -> i8 {
    words[index / 4].to_le_bytes()[index % 4] as i8
}

/// The table of `lop3` for `a & b ^ c`.
pub const MASK_THEN_FLIP: u8 = 0xF0 & 0xCC ^ 0xAA;

/// `byte` in each byte of a word.
const fn splat(byte: u8) -> u32 {
    byte as u32 * 0x0101_0101
}

/// The low (0) or the high (1) nibble of each byte.
fn nibbles(word: u32, which: usize) -> u32 {
    word >> (4 * which) & splat(0x0F)
}

/// Each of the four lowest `bits` as a byte. The product has copies of them at 0, 7, 14 and 21, which puts one
/// of each at the bottom of a byte.
#[inline]
fn bits_as_bytes(bits: u32) -> u32 {
    ((bits & 0xF) * (1 | 1 << 7 | 1 << 14 | 1 << 21)) & splat(1)
}

/// The bits of `inside` where `mask` is set, and those of `outside` elsewhere, in one instruction.
#[inline]
fn merge(mask: u32, inside: u32, outside: u32) -> u32 {
    const CHOOSE: u8 = 0xF0 & 0xCC | !0xF0 & 0xAA;
    lop3::<CHOOSE>(mask, inside, outside)
}

/// The two f16s of a word.
fn halves(word: u32) -> [f16; 2] {
    [word as u16, (word >> 16) as u16].map(f16::from_bits)
}

/// The two sub-blocks of a pair that have one scale and one minimum, given word `i` of the codes of each.
fn with_one_scale<const W: usize, S: Scale>(
    scale: S,
    min: S,
    word: impl Fn(usize, usize) -> u32,
) -> [SubBlock<W, S>; 2] {
    from_fn(|which| SubBlock { codes: from_fn(|i| word(which, i)), scale, min })
}

/// The same for a scale each, and no minimum.
fn with_two_scales<const W: usize, S: Scale>(
    scales: [S; 2],
    word: impl Fn(usize, usize) -> u32,
) -> [SubBlock<W, S>; 2] {
    from_fn(|which| SubBlock {
        codes: from_fn(|i| word(which, i)),
        scale: scales[which],
        min: S::none(),
    })
}
