//! From a row group's weights in shared memory to the A operands of a tensor core.
//!
//! Of each sub-block of a ggml format, lane `4·g + t` takes word `t` in rows `g` and `g + 8`. That gives it
//! values `4t..4t + 4`, where the hardware expects `2t`, `2t + 1`, `2t + 8` and `2t + 9`. A dot product doesn't
//! care about order, so no weight is moved: the activations are [packed](crate::matmul::prologue::pack) to
//! match instead.

use core::array::from_fn;

use compat::{DType, F8E4M3, bf16, f16};
use simt::tensor::{Element, Fragment, FragmentA, OperandTile, Position, TILE_COLUMNS};
use simt::{Half2, Shared, lop3, warp};

use super::layout::{CORE_ROWS, GROUP_ROWS, tiled_field_offset};
use super::marlin::{self, Group, Interleaved};
use super::quad_scales::QuadScales;
use super::{
    Fields, Format, MASK_THEN_FLIP, PAIR, Scale, SubBlock, code_shift, pairs_in_block, splat,
};

/// The values along K that are decoded and multiplied at a time: two pairs, and one swizzled tile's width.
pub const CHUNK: u32 = TILE_COLUMNS;

/// A format of weights, as the host names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// One of ggml's types.
    Ggml(DType),
    /// Marlin's format, with this many weights in a group.
    Marlin(u32),
}

impl Encoding {
    /// The values in a block of one row.
    #[inline]
    pub const fn block_values(self) -> u32 {
        match self {
            Self::Ggml(dtype) => dtype.block_values() as u32,
            Self::Marlin(_) => marlin::BLOCK,
        }
    }

    /// The bytes that it takes.
    #[inline]
    pub const fn block_bytes(self) -> u32 {
        match self {
            Self::Ggml(dtype) => dtype.block_bytes() as u32,
            Self::Marlin(group) => {
                marlin::BLOCK / 2 + marlin::BLOCK / group * size_of::<Group>() as u32
            }
        }
    }
}

/// A format that tensor cores can multiply. Every [`Format`] is one.
pub trait Decoder: Copy + Send + Sync + 'static {
    /// Which one it is.
    const ENCODING: Encoding;
    /// What it is decoded to.
    type Operand: Element + Send + Sync;
    /// The fewest values along K that come into shared memory at a time: whole blocks, and whole chunks.
    const STEP: u32;
    /// Whether each sub-block's even values meet the first eight activations, and its odd ones the rest.
    const EVENS_FIRST: bool;
    /// What the sums have yet to be multiplied by.
    const FACTOR: f32 = 1.0;
    /// See [`Format::HAS_GRID`].
    const READS_A_GRID: bool = false;
    /// What is worked out once for a whole step.
    type Prepared: Copy;

    /// Which sub-blocks of a row the fragments of its pair `pair` hold.
    fn order(pair: u32) -> [u32; 2] {
        [2 * pair, 2 * pair + 1]
    }

    /// Does that for a row group's weights that start at `step`. The whole warp must call it, as it must the next.
    fn prepare(step: Shared<u8>) -> Self::Prepared;

    /// Does what both pairs of their chunk `chunk` have in common. The result decodes the first (0) or the second (1).
    fn start(
        step: Shared<u8>,
        prepared: Self::Prepared,
        chunk: u32,
    ) -> impl Fn(u32) -> Pair<Self::Operand>;
}

/// The two sub-blocks of a pair, decoded.
pub type Pair<T> = [FragmentA<T>; 2];

/// What `D` is decoded to, for the signatures of kernels.
pub type Operand<D> = <D as Decoder>::Operand;

/// The bytes of `values` columns of one row group.
pub const fn group_bytes<D: Decoder>(values: u32) -> u32 {
    const {
        let is_whole = D::STEP.is_multiple_of(D::ENCODING.block_values());
        assert!(
            is_whole && D::STEP.is_multiple_of(CHUNK),
            "a step must be whole blocks and chunks"
        );
    }
    values / const { D::ENCODING.block_values() } * const { D::ENCODING.block_bytes() } * GROUP_ROWS
}

/// Whether every row is whole steps of `size`, as it is whole blocks and whole chunks.
pub const fn has_whole_steps<D: Decoder>(size: u32) -> bool {
    size == CHUNK || size == const { D::ENCODING.block_values() }
}

/// The values in step `step` of a row of `columns`: fewer than the steps' `size` only in the last.
pub fn step_values<D: Decoder>(columns: u32, size: u32, step: u32) -> u32 {
    if has_whole_steps::<D>(size) { size } else { size.min(columns - step * size) }
}

/// A step of one row group's weights in shared memory, ready to be decoded.
pub struct Step<D: Decoder> {
    start: Shared<u8>,
    prepared: D::Prepared,
}

impl<D: Decoder> Step<D> {
    /// The one at `start`. For a format of super-blocks, it is one of those.
    pub fn new(start: Shared<u8>) -> Self {
        Self { start, prepared: D::prepare(start) }
    }

    /// Its chunk `chunk`.
    pub fn decode(&self, chunk: u32) -> OperandTile<D::Operand, 4> {
        let decode = D::start(self.start, self.prepared, chunk);
        let ([a, b], [c, d]) = (decode(0), decode(1));
        OperandTile::new([a, b, c, d])
    }

    /// The same in two halves, each of which is decoded only when it is asked for.
    pub fn decode_halves(&self, chunk: u32) -> impl Fn(u32) -> OperandTile<D::Operand, 2> {
        let decode = D::start(self.start, self.prepared, chunk);
        move |half| OperandTile::new(decode(half))
    }
}

/// The fragment with these `[left, right]` words in the lane's upper row and in its lower one.
#[inline]
pub fn from_rows([upper, lower]: [[Half2; 2]; 2]) -> FragmentA<f16> {
    Fragment::new([upper[0].0, lower[0].0, upper[1].0, lower[1].0])
}

impl<F: Format> Decoder for F {
    const ENCODING: Encoding = Encoding::Ggml(F::DTYPE);
    type Operand = f16;
    const STEP: u32 = if pairs_in_block::<F>() == 1 { 128 } else { F::VALUES as u32 };
    const EVENS_FIRST: bool = true;
    const FACTOR: f32 = F::UNIT;
    const READS_A_GRID: bool = F::HAS_GRID;
    type Prepared = QuadScales;

    fn order(pair: u32) -> [u32; 2] {
        F::sub_blocks(pair)
    }

    fn prepare(step: Shared<u8>) -> QuadScales {
        QuadScales::work_out::<F>(step)
    }

    fn start(step: Shared<u8>, scales: QuadScales, chunk: u32) -> impl Fn(u32) -> Pair<f16> {
        let replace_scales = scales.hand_round::<F>(chunk);
        let pairs = [0, 1].map(|half| unpack_rows::<F>(step, 2 * chunk + half));
        move |half| {
            let mut rows = pairs[half as usize];
            replace_scales(half, &mut rows);
            from_fn(|which| from_rows(rows.map(|row| to_halves::<F, 1>(row[which], which, 0))))
        }
    }
}

/// This lane's words of a pair's two sub-blocks, in its upper row and in its lower one.
pub(super) type PairRows = [[SubBlock<1, Half2>; 2]; 2];

/// Those of pair `pair` of a step. The compiler leaves out the loads and the work for whatever goes unused.
pub(super) fn unpack_rows<F: Format>(step: Shared<u8>, pair: u32) -> PairRows {
    let (block, pair) = (pair / pairs_in_block::<F>(), pair % pairs_in_block::<F>());
    let blocks = step.offset(block * group_bytes::<F>(F::VALUES as u32));
    [0, 8].map(|below| F::unpack(F::fetch(LaneFields { blocks, below }, pair), pair))
}

/// The even and the odd values of word `word` of a pair's first (0) or second (1) sub-block.
pub fn to_halves<F: Format, const W: usize>(
    SubBlock { codes, scale, min }: SubBlock<W, Half2>,
    which: usize,
    word: usize,
) -> [Half2; 2] {
    let (shift, zero) = (code_shift::<F>(which), F::ZERO as f32 + F::MIDDLE as f32);
    let excess = Half2::splat(-base(F::BITS) / (1 << shift) as f32 - zero);
    exact_halves(codes[word], F::BITS, shift, excess).map(|code| code.fma(scale, min))
}

/// The f16 that a code of zero becomes. Codes of 8 bits are signed: flipping the top bit adds 128.
fn base(bits: u32) -> f32 {
    if bits == 8 { 1024.0 + 128.0 } else { 1024.0 }
}

// ANCHOR: halves
/// The codes in the even and in the odd bytes of `word`, less their zero.
///
/// One `lop3` puts two codes in the low bits of 1024, which [converts](super::Scale) them. An
/// exact `fma` then undoes the shift, and adds `excess` to take away the [`base`] and the zero.
fn exact_halves(word: u32, bits: u32, shift: u32, excess: Half2) -> [Half2; 2] {
    let one_code = ((1 << bits) - 1) << shift;
    let both_codes = one_code | one_code << 16;
    let undo_the_shift = Half2::splat(1.0 / (1 << shift) as f32);
    [word, word >> 8].map(|codes| {
        let biased = Half2(lop3::<MASK_THEN_FLIP>(codes, both_codes, Half2::splat(base(bits)).0));
        biased.fma(undo_the_shift, excess)
    })
}
// ANCHOR_END: halves

/// This lane's part of one of a row group's interleaved `blocks`: that of its upper row, or the one 8 `below`.
#[derive(Clone, Copy)]
struct LaneFields {
    blocks: Shared<u8>,
    below: u32,
}

impl LaneFields {
    /// Byte `within` of the field. What is the same in all lanes is added last, to end up inside the load.
    #[inline]
    fn field(self, offset: u32, length: u32, within: u32) -> Shared<u8> {
        self.blocks
            .offset(Position::row_in_half(0) * length + within)
            .offset(offset * GROUP_ROWS + self.below * length)
    }
}

impl Fields<1> for LaneFields {
    #[inline]
    fn first_word(self) -> u32 {
        warp::lane_id() % 4
    }

    #[inline]
    fn codes(self, offset: u32) -> [u32; 1] {
        self.field(offset, 16, 4 * self.first_word()).cast().load(0_u32)
    }

    fn words<const N: usize>(self, offset: u32) -> [u32; N] {
        self.field(offset, 4 * N as u32, 0).cast().load_vector(0_u32)
    }

    #[inline]
    fn word(self, offset: u32, length: u32, index: u32) -> u32 {
        self.field(offset, length, 0).cast().load(index)
    }

    #[inline]
    fn half(self, offset: u32) -> f16 {
        self.field(offset, 2, 0).cast().load(0_u32)
    }

    #[inline]
    fn byte(self, offset: u32, length: u32, index: u32) -> u8 {
        self.field(offset, length, 0).load(index)
    }
}

/// Marlin's format, whose codes and scales can also be had apart.
pub trait Grouped: Decoder<Operand = f16> {
    /// The weights of a row that share a scale.
    const GROUP: u32;

    /// The groups of this lane's two rows, for pair `pair` of a step.
    fn groups(step: Shared<u8>, pair: u32) -> [Group; 2];

    /// The pair's two sub-blocks as `code − zero`, which has yet to be scaled.
    fn codes(step: Shared<u8>, pair: u32) -> Pair<f16>;
}

/// Each word is a fragment already, and one 16-byte load brings those of a whole chunk.
impl<const GROUP: u32> Grouped for Interleaved<GROUP> {
    const GROUP: u32 = GROUP;

    fn groups(step: Shared<u8>, pair: u32) -> [Group; 2] {
        let (tile, column) = marlin_tile::<Self>(step, pair);
        let ours = tile.cast::<Group>().offset(2 * Position::row_in_half(0));
        ours.load_vector(marlin::TILE_WORDS + column / GROUP * GROUP_ROWS)
    }

    fn codes(step: Shared<u8>, pair: u32) -> Pair<f16> {
        marlin_codes(marlin_words::<Self>(step, pair / 2), Self::groups(step, pair), pair % 2)
    }
}

/// This lane's words of chunk `chunk` of a step.
fn marlin_words<D: Decoder>(step: Shared<u8>, chunk: u32) -> [u32; 4] {
    let (tile, column) = marlin_tile::<D>(step, 2 * chunk);
    tile.offset(4 * warp::lane_id()).load_vector(column / CHUNK * 4 * warp::SIZE)
}

/// The first or the second `half` of those, less the zeros of their `groups`.
#[inline]
fn marlin_codes(words: [u32; 4], groups: [Group; 2], half: u32) -> Pair<f16> {
    from_fn(|which| {
        let word = words[2 * half as usize + which];
        // The upper row has the low nibble of each byte, and the lower row the high one.
        from_rows([0, 1].map(|row| {
            let (zero, shift) = (Half2::stored(groups[row].zero), 4 * row as u32);
            exact_halves(word, 4, shift, Half2::splat(-base(4) / (1 << shift) as f32) - zero)
        }))
    })
}

impl<const GROUP: u32> Decoder for Interleaved<GROUP> {
    const ENCODING: Encoding = Encoding::Marlin(GROUP);
    type Operand = f16;
    const STEP: u32 = marlin::BLOCK;
    const EVENS_FIRST: bool = false;
    type Prepared = ();

    fn prepare(_: Shared<u8>) {}

    fn start(step: Shared<u8>, (): (), chunk: u32) -> impl Fn(u32) -> Pair<f16> {
        let words = marlin_words::<Self>(step, chunk);
        let groups = [0, 1].map(|half| Self::groups(step, 2 * chunk + half));
        move |half| {
            let groups = groups[half as usize];
            let scales = groups.map(|group| Half2::stored(group.scale));
            // A fragment's words are in the upper row and the lower one by turns.
            let scaled = |words: [u32; 4]| from_fn(|i| (Half2(words[i]) * scales[i % 2]).0);
            marlin_codes(words, groups, half).map(|codes| Fragment::new(scaled(codes.words())))
        }
    }
}

/// The tile that holds pair `pair` of a step, and the pair's first column in it.
fn marlin_tile<D: Decoder>(step: Shared<u8>, pair: u32) -> (Shared<u32>, u32) {
    let (block, column) = (pair * PAIR / marlin::BLOCK, pair * PAIR % marlin::BLOCK);
    (step.offset(block * group_bytes::<D>(marlin::BLOCK)).cast(), column)
}

/// The bytes of a row group of `T`s that come before field `field` of `row`.
const fn field_offset<T>(row: u32, field: u32) -> u32 {
    tiled_field_offset(row, field, size_of::<T>()) as u32
}

/// Tiled floats need no decoding: 16 rows of two fields are the four matrices of one `ldmatrix`.
macro_rules! float_decoder {
    ($($float:ty),*) => {$(
        impl Decoder for $float {
            const ENCODING: Encoding = Encoding::Ggml(<Self as compat::Block>::DTYPE);
            type Operand = Self;
            const STEP: u32 = CHUNK;
            const EVENS_FIRST: bool = false;
            type Prepared = ();

            #[inline]
            fn prepare(_: Shared<u8>) {}

            #[inline]
            fn start(step: Shared<u8>, (): (), chunk: u32) -> impl Fn(u32) -> Pair<Self> {
                let (row, field) = (warp::lane_id() % GROUP_ROWS, warp::lane_id() / GROUP_ROWS);
                let first = step.offset(field_offset::<Self>(row, field));
                move |half| from_fn(|i| {
                    let later = field_offset::<Self>(0, 2 * (4 * chunk + 2 * half + i as u32));
                    Fragment::new(warp::load_matrices(first.offset(later).cast::<[u32; 4]>()))
                })
            }
        }
    )*};
}

float_decoder!(f16, bf16);

/// A field of F8s is a sub-block, of which a lane takes a word as it does of codes.
impl Decoder for F8E4M3 {
    const ENCODING: Encoding = Encoding::Ggml(DType::F8_E4M3);
    type Operand = f16;
    const STEP: u32 = 2 * CHUNK;
    const EVENS_FIRST: bool = true;
    const FACTOR: f32 = Self::SHIFTED_UNIT;
    type Prepared = ();

    #[inline]
    fn prepare(_: Shared<u8>) {}

    #[inline]
    fn start(step: Shared<u8>, (): (), chunk: u32) -> impl Fn(u32) -> Pair<f16> {
        let first = step.offset(4 * warp::lane_id());
        move |half| {
            from_fn(|i| {
                let field =
                    |row| first.offset(field_offset::<Self>(row, 4 * chunk + 2 * half + i as u32));
                from_rows([0, CORE_ROWS].map(|row| shifted(field(row).cast().load(0_u32))))
            })
        }
    }
}

/// The even and the odd F8s of a `word`, [shifted](F8E4M3::shifted) into f16s.
#[inline]
fn shifted(word: u32) -> [Half2; 2] {
    const SIGNS: u32 = 0x8000_8000;
    // Only a NaN's seven bits carry into an eighth. That makes the fifth bit of the exponent, and so the f16, a NaN.
    let sevens = word & splat(0x7F);
    let magnitudes = sevens | (sevens + splat(1)) & splat(0x80);
    [0, 8].map(|bits| Half2((word >> bits) << 8 & SIGNS | (magnitudes >> bits & 0x00FF_00FF) << 7))
}
