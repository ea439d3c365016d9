//! Every block format, seen the same way: as a byte for each code, with a scale.
//!
//! A *run* is 16 neighbouring values, the most that share a scale in every format. A *slice* is the
//! two runs that are stored together, such as the low and high nibbles of 16 bytes: the unit that one
//! thread fetches and unpacks. Eight slices are a *span* of 256 values.
//!
//! Fetching and unpacking are separate steps, so that a kernel can have many loads under way before
//! it needs the first.

#[cfg(feature = "matmul-parts")]
pub mod fragments;
mod k_quants;
pub mod kind;
pub mod layout;
mod legacy;
pub mod lists;
pub mod marlin;
mod scale;

use core::array::from_fn;
use core::convert::identity;

use compat::{Block, Quantized, bf16, f16};
pub use scale::Scale;
use simt::{f16_to_f32, f32_to_bf16, f32_to_f16, lop3};

use crate::formats::layout::{Layout, Weights};

/// The values in a run.
pub const RUN: u32 = 16;
/// The values in a slice.
pub const SLICE: u32 = 2 * RUN;
/// The values in a span.
pub const SPAN: u32 = 256;
/// The slices in a span.
pub const SPAN_SLICES: u32 = SPAN / SLICE;

/// `W` words of a run of weights, with their scale and minimum: by default, the whole run.
#[derive(Clone, Copy, Debug)]
pub struct Run<const W: usize = 4, S = f32> {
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
    /// A field that is an f16.
    fn half(self, offset: u32) -> f16;
    /// Byte `index` of a field of 16.
    fn byte(self, offset: u32, index: u32) -> i8;
}

/// A block format that kernels can decode.
pub trait Format: Block + Quantized {
    /// The lengths of the pieces that the block is read in, from its first byte to its last.
    const FIELDS: &[u32];
    /// Whether values have a minimum added.
    const HAS_MIN: bool = false;
    /// The bits of a code. Codes of 8 are signed, and all others count up from zero.
    const BITS: u32;
    /// How many neighbouring values share a scale: 16 or 32.
    const SCALE_VALUES: u32 = 32;
    /// The slices in a block.
    const SLICES: u32 = Self::VALUES as u32 / SLICE;
    /// What a block in ggml's order is aligned to, if the first one is.
    const ALIGNMENT: usize = 1 << (Self::BYTES | 16).trailing_zeros();

    /// A slice as it comes from memory.
    type Packed<const W: usize>: Copy;

    /// Loads slice `slice` of a block.
    fn fetch<const W: usize>(block: impl Fields<W>, slice: u32) -> Self::Packed<W>;

    /// Decodes what [`fetch`](Self::fetch) gave for slice `slice` of a block. Each value is
    /// `scale · (code − ZERO) + min`. Its code starts at bit [`code_shift`](Self::code_shift) of its
    /// byte, whose other bits mean nothing: the caller has to mask them anyway, and can do so for free.
    fn unpack<const W: usize, S: Scale>(packed: Self::Packed<W>, slice: u32) -> [Run<W, S>; 2];

    /// Where in its byte a code of the first (0) or second (1) run lies: nibbles stay where they are.
    fn code_shift(run: usize) -> u32 {
        if Self::BITS == 4 { 4 * run as u32 } else { 0 }
    }

    /// Which runs of a row are in its slice `slice`. Four slices always make 128 neighbouring values.
    fn runs(slice: u32) -> [u32; 2] {
        [2 * slice, 2 * slice + 1]
    }
}

impl<F: Format, L: Layout> Weights<F, L> {
    /// Loads slice `slice` of `row`.
    pub fn fetch(self, row: u32, slice: u32) -> F::Packed<4> {
        self.fetch_below(row, 0, slice)
    }

    /// Loads slice `slice` of the row that is `rows` below `row`, in the same group.
    pub fn fetch_below(self, row: u32, rows: u32, slice: u32) -> F::Packed<4> {
        F::fetch(self.block(row, slice / F::SLICES).below(rows), slice % F::SLICES)
    }

    /// Asks the cache for about where slice `slice` of `row` lies. Neighbouring slices share lines.
    pub fn prefetch(self, row: u32, slice: u32) {
        let share = slice % F::SLICES * (F::BYTES as u32 / F::SLICES);
        self.block(row, slice / F::SLICES).field(share, 0).prefetch(0_u32);
    }
}

/// Decodes what [`Weights::fetch`] gave for slice `slice` of a row, to codes that are signed bytes.
pub fn unpack<F: Format>(packed: F::Packed<4>, slice: u32) -> [Run; 2] {
    let runs: [Run; 2] = F::unpack(packed, slice % F::SLICES);
    from_fn(|run| {
        let (Run { codes, scale, min }, spare_bits) = (runs[run], 8 - F::BITS);
        if F::ZERO == 0 {
            return Run {
                codes: codes.map(|word| word >> F::code_shift(run) & splat(0xFF >> spare_bits)),
                scale,
                min,
            };
        }
        // No instruction subtracts ZERO from four bytes at once. But with a code at the top of its byte,
        // flipping the top bit does that, and the scale can undo the shift without any loss.
        let top = |word: u32| word << (spare_bits - F::code_shift(run));
        let codes = codes
            .map(|word| lop3::<MASK_THEN_FLIP>(top(word), splat(0xFF << spare_bits), splat(0x80)));
        Run { codes, scale: scale * (1.0 / (1 << spare_bits) as f32), min }
    })
}

/// The values of a run that [`unpack`] gave, with ggml's bits.
pub fn values<F: Format>(run: Run) -> [f32; RUN as usize] {
    from_fn(|i| {
        let scaled = run.scale * f32::from(run.codes[i / 4].to_le_bytes()[i % 4] as i8);
        // Adding a zero instead would turn −0 into +0, which ggml doesn't.
        if F::HAS_MIN { scaled + run.min } else { scaled }
    })
}

/// The table of `lop3` for `a & b ^ c`.
pub const MASK_THEN_FLIP: u8 = 0xF0 & 0xCC ^ 0xAA;

/// A plain number that kernels can read and write.
pub trait Float: compat::Float {
    /// The same number, as an f32.
    fn widen(self) -> f32;
    /// The nearest number to `value`.
    fn narrow(value: f32) -> Self;
}

macro_rules! float {
    ($float:ty, $widen:expr, $narrow:expr) => {
        impl Float for $float {
            #[inline]
            fn widen(self) -> f32 {
                $widen(self)
            }

            #[inline]
            fn narrow(value: f32) -> Self {
                $narrow(value)
            }
        }
    };
}

float!(f32, identity, identity);
float!(f16, f16_to_f32, f32_to_f16);
float!(bf16, |value: bf16| f32::from_bits(u32::from(value.to_bits()) << 16), f32_to_bf16);

/// `byte` in each byte of a word.
const fn splat(byte: u8) -> u32 {
    byte as u32 * 0x0101_0101
}

/// The low (0) or the high (1) nibble of each byte.
fn nibbles(word: u32, which: usize) -> u32 {
    word >> (4 * which) & splat(0x0F)
}

/// The two f16s of a word.
fn halves(word: u32) -> [f16; 2] {
    [word as u16, (word >> 16) as u16].map(f16::from_bits)
}
