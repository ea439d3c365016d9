//! Marlin's format: a 4-bit code for each weight, and a scale and a zero for each *group* of 32, 64 or
//! 128 neighbouring weights of a row. A weight is `scale · (code − zero)`.
//!
//! It has two layouts, whose rows are padded to whole blocks of 128 weights. [`Plain`] is the obvious
//! one, and [`Interleaved`] the one that is fast.
//!
//! Scales of any type are kept as f16s. So that they all fit, they are first divided by a power of two,
//! which kernels get back as the matrix's own [`scale`](Plain::scale).

use core::array::from_fn;

use bytemuck::{Pod, Zeroable};
use compat::f16;
use simt::{Global, Parameter, fma};

use super::Float;

/// The weights of a word.
pub const WORD: u32 = 8;
/// The weights of four words, which is as many as one load can bring.
pub const VECTOR: u32 = 4 * WORD;
/// The weights that a row is padded to a multiple of.
pub const BLOCK: u32 = 128;

/// What the weights of a group share.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C, align(4))]
pub struct Group {
    /// The step between codes.
    pub scale: f16,
    /// The code that stands for zero.
    pub zero: f16,
}

/// Rows of words, in which nibble `i` is the `i`th weight; and rows of groups.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Plain {
    /// The codes.
    pub words: Global<u32>,
    /// The scales and zeros.
    pub groups: Global<Group>,
    /// A group has two to this power weights.
    pub group_bits: u32,
    /// N, which is at least one.
    pub rows: u32,
    /// K, with its padding.
    pub columns: u32,
    /// What all weights are to be multiplied by.
    pub scale: f32,
}

impl Plain {
    /// The matrix from `row` on. Past the last row any will do, since its result is dropped.
    #[inline]
    #[must_use]
    pub fn row(self, row: u32) -> Self {
        let weights_before = row.min(self.rows - 1) as usize * self.columns as usize;
        Self {
            words: self.words.offset(weights_before / WORD as usize),
            groups: self.groups.offset(weights_before >> self.group_bits),
            ..self
        }
    }

    /// Loads `N` words from `column` on in one access, and their group.
    #[track_caller]
    pub fn load<const N: usize>(self, column: u32) -> ([u32; N], Group) {
        (self.words.load_vector(column / WORD), self.groups.load(column >> self.group_bits))
    }
}

// ANCHOR: words
/// The word with these codes, each under 16.
pub fn pack(codes: [u8; WORD as usize]) -> u32 {
    codes.iter().rev().fold(0, |word, &code| word << 4 | u32::from(code))
}

/// The codes of `word`, less the zero of their group.
///
/// Converting an integer to a float is slow on a GPU. But from 2²³ to 2²⁴ an f32 counts in ones, so a
/// code that is put in the low bits of 2²³ has been converted, and the 2²³ can go along with the zero.
#[inline]
pub fn unpack(word: u32, group: Group) -> [f32; WORD as usize] {
    const BASE: f32 = 8_388_608.0;
    let zero = BASE + group.zero.widen();
    from_fn(|i| f32::from_bits(BASE.to_bits() | word >> (4 * i) & 0xF) - zero)
}
// ANCHOR_END: words

// ANCHOR: dot
/// The dot product of a vector. Its weights share a scale, which is applied once, at the end.
#[inline]
pub fn dot((words, group): ([u32; 4], Group), activations: [f16; VECTOR as usize]) -> f32 {
    let codes = words.map(|word| unpack(word, group));
    let code = |i: usize| codes[i / WORD as usize][i % WORD as usize];
    let sum = (0..activations.len()).fold(0.0, |sum, i| fma(code(i), activations[i].widen(), sum));
    group.scale.widen() * sum
}
// ANCHOR_END: dot

// ANCHOR: interleaved
/// The order in which a warp uses the weights, for groups of `GROUP`.
///
/// The blocks of 16 rows that stand above one another make a tile. It starts with 256 words, each of
/// which is one lane's [fragment](simt::tensor) of 16 rows by 16 columns:
///
/// ```text
/// words    [columns 0..64, 64..128][lane 4g + t][columns 0..16, 16..32, 32..48, 48..64]
///
/// nibble    7      6      5      4      3      2      1      0
/// row       g+8    g      g+8    g      g+8    g      g+8    g
/// column    2t+9   2t+9   2t+1   2t+1   2t+8   2t+8   2t     2t
/// ```
///
/// So a warp reads 512 bytes in a row, and nibbles that are 16 bits apart belong in one register: a
/// mask parts them from the rest, two at a time. The groups follow, as `[group][g][rows g, g + 8]`.
#[derive(Clone, Copy, Debug)]
pub struct Interleaved<const GROUP: u32>;

/// The words of a tile.
pub const TILE_WORDS: u32 = 16 * BLOCK / WORD;

/// The row and the column in its tile of nibble `nibble` of word `word`.
pub const fn interleaved_place(word: u32, nibble: u32) -> (u32, u32) {
    let (half, lane, fragment) = (word / 128, word / 4 % 32, word % 4);
    let column = 2 * (lane % 4) + nibble / 4 + 8 * (nibble / 2 % 2);
    (lane / 4 + 8 * (nibble % 2), 64 * half + 16 * fragment + column)
}
// ANCHOR_END: interleaved
