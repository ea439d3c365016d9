//! Marlin's format: a 4-bit code for each weight, and a scale and a zero for each *group* of 32, 64 or
//! 128 neighbouring weights of a row. A weight is `scale · (code − zero)`.
//!
//! It has two layouts, whose rows are padded to whole blocks of 128 weights. [`Plain`] is the obvious
//! one, and [`Interleaved`] the one that is fast.
//!
//! Scales of any type are kept as f16s. So that they all fit, they are first divided by a power of two,
//! which kernels get back as [`Problem::w_scale`].

use bytemuck::{Pod, Zeroable};
use compat::f16;
use simt::{Global, Parameter};

use crate::problem::Problem;

/// The weights of a word.
pub const WORD: u32 = 8;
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
}

impl Plain {
    /// The matrix from `row` on. Past the last row any will do, since its result is dropped.
    #[inline]
    #[must_use]
    pub fn row(self, problem: Problem, row: u32) -> Self {
        let weights_before = row.min(problem.n - 1) as usize * problem.k as usize;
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
