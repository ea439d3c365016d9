//! Every block format, seen the same way: as signed bytes with a scale.
//!
//! A *run* is 16 neighbouring values, the most that share a scale in every format. A *slice* is the
//! two runs that are stored together, such as the low and high nibbles of 16 bytes: the unit that one
//! thread fetches and unpacks. Eight slices are a *span* of 256 values.
//!
//! Fetching and unpacking are separate steps, so that a kernel can have many loads under way before
//! it needs the first.

mod k_quants;
mod legacy;
mod lists;

use compat::{Block, Quantized};
use simt::{f16_to_f32, lop3};

use crate::layout::{BlockRef, Layout, Weights};

/// The values in a run.
pub const RUN: u32 = 16;
/// The values in a slice.
pub const SLICE: u32 = 2 * RUN;
/// The values in a span.
pub const SPAN: u32 = 256;
/// The slices in a span.
pub const SPAN_SLICES: u32 = SPAN / SLICE;

/// Sixteen weights, each `scale · code + min`.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// Four signed bytes in each word, in the order of the values.
    pub codes: [u32; 4],
    /// The step between codes.
    pub scale: f32,
    /// Zero unless the format [has minimums](Format::HAS_MIN).
    pub min: f32,
}

/// A block format that kernels can decode.
pub trait Format: Block + Quantized {
    /// The lengths of the pieces that the block is read in, from its first byte to its last.
    const FIELDS: &[u32];
    /// Whether values have a minimum added.
    const HAS_MIN: bool;
    /// How many neighbouring values share a scale: 16 or 32.
    const SCALE_VALUES: u32 = 32;
    /// The slices in a block.
    const SLICES: u32 = Self::VALUES as u32 / SLICE;
    /// What a block in ggml's order is aligned to, if the first one is.
    const ALIGNMENT: usize = 1 << (Self::BYTES | 16).trailing_zeros();

    /// A slice as it comes from memory.
    type Packed: Copy;

    /// Loads slice `slice` of a block.
    fn fetch<L: Layout>(block: BlockRef<Self, L>, slice: u32) -> Self::Packed;

    /// Decodes what [`fetch`](Self::fetch) gave for slice `slice` of a block.
    fn unpack(packed: Self::Packed, slice: u32) -> [Run; 2];

    /// Which runs of a row are in its slice `slice`. Four slices always make 128 neighbouring values.
    fn runs(slice: u32) -> [u32; 2] {
        [2 * slice, 2 * slice + 1]
    }
}

impl<F: Format, L: Layout> Weights<F, L> {
    /// Loads slice `slice` of `row`.
    pub fn fetch(self, row: u32, slice: u32) -> F::Packed {
        self.fetch_below(row, 0, slice)
    }

    /// Loads slice `slice` of the row that is `rows` below `row`, in the same group.
    pub fn fetch_below(self, row: u32, rows: u32, slice: u32) -> F::Packed {
        F::fetch(self.block(row, slice / F::SLICES).below(rows), slice % F::SLICES)
    }

    /// Asks the cache for about where slice `slice` of `row` lies. Neighbouring slices share lines.
    pub fn prefetch(self, row: u32, slice: u32) {
        let share = slice % F::SLICES * (F::BYTES as u32 / F::SLICES);
        self.block(row, slice / F::SLICES).field(share, 0).prefetch(0_u32);
    }
}

/// Decodes what [`Weights::fetch`] gave for slice `slice` of a row.
pub fn unpack<F: Format>(packed: F::Packed, slice: u32) -> [Run; 2] {
    F::unpack(packed, slice % F::SLICES)
}

/// A plain number that kernels can read.
pub trait Float: compat::Float {
    /// The same number, as an f32.
    fn widen(self) -> f32 {
        self.value(0)
    }
}

impl Float for f32 {}
impl Float for compat::bf16 {}
impl Float for compat::f16 {
    fn widen(self) -> f32 {
        f16_to_f32(self)
    }
}

/// `byte` in each byte of a word.
const fn splat(byte: u8) -> u32 {
    byte as u32 * 0x0101_0101
}

/// The low (0) or the high (1) nibble of each byte.
fn nibbles(word: u32, which: usize) -> u32 {
    word >> (4 * which) & splat(0x0F)
}

/// Turns the unsigned code in the low `bits` bits of each byte into a signed byte around its midpoint.
///
/// No instruction subtracts from four bytes at once. But once a code is at the top of its byte,
/// flipping the top bit does that, and [`centered_scale`] undoes the shift.
fn centered(codes: u32, bits: u32) -> u32 {
    centered_from_top(codes << (8 - bits), bits)
}

/// [`centered`], for codes that are at the top of their bytes already.
fn centered_from_top(codes: u32, bits: u32) -> u32 {
    const MASK_THEN_FLIP: u8 = 0xF0 & 0xCC ^ 0xAA;
    lop3::<MASK_THEN_FLIP>(codes, splat(0xFF << (8 - bits)), splat(0x80))
}

/// The scale for [`centered`] codes. Dividing by a power of two loses nothing.
fn centered_scale(scale: f32, bits: u32) -> f32 {
    scale * (1.0 / (1 << (8 - bits)) as f32)
}

/// The two f16s of a word.
fn halves(word: u32) -> [f32; 2] {
    [word as u16, (word >> 16) as u16].map(|bits| f16_to_f32(compat::f16::from_bits(bits)))
}
