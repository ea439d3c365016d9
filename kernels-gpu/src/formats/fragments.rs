//! From a group's weights in shared memory to the A operands of a tensor core.
//!
//! Of each run of 16 codes in a ggml block, lane `4·g + t` takes word `t` in rows `g` and `g + 8`. That gives it values
//! `4t..4t + 4`, where the hardware expects `2t`, `2t + 1`, `2t + 8` and `2t + 9`. A dot product doesn't
//! care about order, so no weight is moved: the activations are [packed](super::pack) to match instead.

use core::array::from_fn;

use compat::{DType, bf16, f16};
use simt::tensor::{Element, Fragment, FragmentA, TILE_COLUMNS, TILE_ROW_BYTES};
use simt::{Global, Half2, Shared, lop3, warp};

use crate::formats::layout::GROUP_ROWS;
use crate::formats::marlin::{self, Group, Interleaved};
use crate::formats::{Fields, Format, MASK_THEN_FLIP, Run, SLICE, Scale};
use crate::matmul::Problem;

/// The values along K that are decoded and multiplied at a time: two slices.
pub const CHUNK: u32 = TILE_COLUMNS;
/// The tokens of one accumulator.
pub const OCTET: u32 = 8;

/// The bytes of a chunk of activations.
pub const fn chunk_bytes(octets: usize) -> u32 {
    octets as u32 * OCTET * TILE_ROW_BYTES
}

/// A format of weights, as the host names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// One of ggml's types.
    Ggml(DType),
    /// Marlin's format, with this many weights in a group.
    Marlin(u32),
}

impl Encoding {
    /// The values and the bytes of a block of one row.
    #[inline]
    pub const fn block(self) -> (u32, u32) {
        match self {
            Self::Ggml(dtype) => (dtype.block_values() as u32, dtype.block_bytes() as u32),
            Self::Marlin(group) => (
                marlin::BLOCK,
                marlin::BLOCK / 2 + marlin::BLOCK / group * size_of::<Group>() as u32,
            ),
        }
    }
}

/// A format that tensor cores can multiply.
pub trait Decoder: Copy + 'static {
    /// Which one it is.
    const ENCODING: Encoding;
    /// What it is decoded to.
    type Operand: Element;
    /// The fewest values along K that come into shared memory at a time: whole blocks, and whole chunks.
    const STEP: u32;
    /// Whether each run's even values meet the first eight activations, and its odd ones the rest.
    const EVENS_FIRST: bool;

    /// Which runs of a row the fragments of its slice `slice` hold.
    fn fragment_runs(slice: u32) -> [u32; 2] {
        [2 * slice, 2 * slice + 1]
    }

    /// The two runs of slice `slice`, of a step of one group that starts at `step`.
    fn fragments(step: Shared<u8>, slice: u32) -> [FragmentA<Self::Operand>; 2];
}

/// The bytes of `values` columns of one group.
pub const fn group_bytes<D: Decoder>(values: u32) -> u32 {
    let (block_values, block_bytes) = const { D::ENCODING.block() };
    values / block_values * block_bytes * GROUP_ROWS
}

/// Whether every row is whole steps of `size`, as it is whole blocks and whole chunks.
pub const fn has_whole_steps<D: Decoder>(size: u32) -> bool {
    size == CHUNK || size == const { D::ENCODING.block().0 }
}

/// The values in step `step` of a row: fewer than the steps' `size` only in the last.
pub fn step_values<D: Decoder>(problem: Problem, size: u32, step: u32) -> u32 {
    if has_whole_steps::<D>(size) { size } else { size.min(problem.k - step * size) }
}

/// Where `group` starts. Past the last group any will do, since its results are dropped.
pub fn group_source(w: Global<u8>, problem: Problem, group: u32) -> Global<u8> {
    let row = group.min((problem.n - 1) / GROUP_ROWS) * GROUP_ROWS;
    w.offset(row as usize * problem.w_stride as usize)
}

/// Chunk `chunk` of a step of one group.
pub fn decode_chunk<D: Decoder>(step: Shared<u8>, chunk: u32) -> [FragmentA<D::Operand>; 4] {
    let [[a, b], [c, d]] = [0, 1].map(|half| D::fragments(step, 2 * chunk + half));
    [a, b, c, d]
}

impl<F: Format> Decoder for F {
    const ENCODING: Encoding = Encoding::Ggml(F::DTYPE);
    type Operand = f16;
    const STEP: u32 = if F::SLICES == 1 { 128 } else { F::VALUES as u32 };
    const EVENS_FIRST: bool = true;

    fn fragment_runs(slice: u32) -> [u32; 2] {
        F::runs(slice)
    }

    fn fragments(step: Shared<u8>, slice: u32) -> [FragmentA<f16>; 2] {
        let (tile, slice) = (
            step.offset(slice / F::SLICES * group_bytes::<F>(F::VALUES as u32)),
            slice % F::SLICES,
        );
        let rows =
            [0, 8].map(|below| F::unpack(F::fetch(LaneFields { tile, below }, slice), slice));
        from_fn(|run| {
            let [upper, lower] = rows.map(|row| to_halves::<F>(row[run], F::code_shift(run)));
            Fragment::new([upper[0].0, lower[0].0, upper[1].0, lower[1].0])
        })
    }
}

/// The even and the odd values of a word of codes, which start at bit `shift` of their bytes.
fn to_halves<F: Format>(
    Run { codes: [codes], scale, min }: Run<1, Half2>,
    shift: u32,
) -> [Half2; 2] {
    let excess = Half2::splat(-base(F::BITS) / (1 << shift) as f32 - F::ZERO as f32);
    exact_halves(codes, F::BITS, shift, excess).map(|code| code.fma(scale, min))
}

/// The f16 that a code of zero becomes. Codes of 8 bits are signed: flipping the top bit adds 128.
fn base(bits: u32) -> f32 {
    if bits == 8 { 1024.0 + 128.0 } else { 1024.0 }
}

// ANCHOR: halves
/// The codes in the even and in the odd bytes of `word`, less their zero.
///
/// One `lop3` puts two codes in the low bits of 1024, which [converts](crate::formats::Scale) them. An
/// exact `fma` then undoes the shift, and adds `excess` to take away the [`base`] and the zero.
fn exact_halves(word: u32, bits: u32, shift: u32, excess: Half2) -> [Half2; 2] {
    let (mask, unit) = ((((1 << bits) - 1) << shift) * 0x0001_0001, 1.0 / (1 << shift) as f32);
    [word, word >> 8].map(|codes| {
        Half2(lop3::<MASK_THEN_FLIP>(codes, mask, Half2::splat(base(bits)).0))
            .fma(Half2::splat(unit), excess)
    })
}
// ANCHOR_END: halves

/// This lane's part of a block in row `g + below` of a tile.
#[derive(Clone, Copy)]
struct LaneFields {
    tile: Shared<u8>,
    below: u32,
}

impl LaneFields {
    fn field(self, offset: u32, length: u32, within: u32) -> Shared<u8> {
        self.tile
            .offset(warp::lane_id() / 4 * length + within)
            .offset(offset * GROUP_ROWS + self.below * length)
    }
}

impl Fields<1> for LaneFields {
    fn first_word(self) -> u32 {
        warp::lane_id() % 4
    }

    fn codes(self, offset: u32) -> [u32; 1] {
        self.field(offset, 16, 4 * self.first_word()).cast().load(0_u32)
    }

    fn words<const N: usize>(self, offset: u32) -> [u32; N] {
        self.field(offset, 4 * N as u32, 0).cast().load_vector(0_u32)
    }

    fn half(self, offset: u32) -> f16 {
        self.field(offset, 2, 0).cast().load(0_u32)
    }

    fn byte(self, offset: u32, index: u32) -> i8 {
        self.field(offset, 16, 0).cast().load(index)
    }
}

/// Marlin's format, whose codes and scales can also be had apart.
pub trait Grouped: Decoder<Operand = f16> {
    /// The weights of a row that share a scale.
    const GROUP: u32;

    /// The groups of this lane's two rows, for slice `slice` of a step.
    fn groups(step: Shared<u8>, slice: u32) -> [Group; 2];

    /// [`fragments`](Decoder::fragments) of `code − zero`, which have yet to be scaled.
    fn codes(step: Shared<u8>, slice: u32) -> [FragmentA<f16>; 2];
}

/// Each word is a fragment already, and one 16-byte load brings those of a whole chunk.
impl<const GROUP: u32> Grouped for Interleaved<GROUP> {
    const GROUP: u32 = GROUP;

    fn groups(step: Shared<u8>, slice: u32) -> [Group; 2] {
        let (tile, column) = marlin_tile::<Self>(step, slice);
        let ours = tile.cast::<Group>().offset(warp::lane_id() / 4 * 2);
        ours.load_vector(marlin::TILE_WORDS + column / GROUP * GROUP_ROWS)
    }

    fn codes(step: Shared<u8>, slice: u32) -> [FragmentA<f16>; 2] {
        let ((tile, column), groups) =
            (marlin_tile::<Self>(step, slice), Self::groups(step, slice));
        let words: [u32; 4] =
            tile.offset(4 * warp::lane_id()).load_vector(column / CHUNK * 4 * warp::SIZE);
        from_fn(|run| {
            let word = words[2 * (slice as usize % 2) + run];
            // The upper row has the low nibble of each byte, and the lower row the high one.
            let [upper, lower] = [0, 1].map(|row| {
                let (zero, shift) = (Half2::stored(groups[row].zero), 4 * row as u32);
                exact_halves(word, 4, shift, Half2::splat(-1024.0 / (1 << shift) as f32) - zero)
            });
            Fragment::new([upper[0].0, lower[0].0, upper[1].0, lower[1].0])
        })
    }
}

impl<const GROUP: u32> Decoder for Interleaved<GROUP> {
    const ENCODING: Encoding = Encoding::Marlin(GROUP);
    type Operand = f16;
    const STEP: u32 = marlin::BLOCK;
    const EVENS_FIRST: bool = false;

    fn fragments(step: Shared<u8>, slice: u32) -> [FragmentA<f16>; 2] {
        let scales = Self::groups(step, slice).map(|group| Half2::stored(group.scale));
        let scaled = |codes: [u32; 4]| from_fn(|i| (Half2(codes[i]) * scales[i % 2]).0);
        Self::codes(step, slice).map(|codes| Fragment::new(scaled(codes.words())))
    }
}

/// The tile that holds slice `slice` of a step, and the slice's first column in it.
fn marlin_tile<D: Decoder>(step: Shared<u8>, slice: u32) -> (Shared<u32>, u32) {
    let (block, column) = (slice * SLICE / marlin::BLOCK, slice * SLICE % marlin::BLOCK);
    (step.offset(block * group_bytes::<D>(marlin::BLOCK)).cast(), column)
}

/// Tiled floats need no decoding: 16 rows of two fields are the four matrices of one `ldmatrix`.
macro_rules! float_decoder {
    ($($float:ty),*) => {$(
        impl Decoder for $float {
            const ENCODING: Encoding = Encoding::Ggml(<Self as compat::Block>::DTYPE);
            type Operand = Self;
            const STEP: u32 = CHUNK;
            const EVENS_FIRST: bool = false;

            fn fragments(step: Shared<u8>, slice: u32) -> [FragmentA<Self>; 2] {
                let rows = step.cast::<[u32; 4]>().offset(warp::lane_id());
                Self::fragment_runs(slice).map(|run| Fragment::new(warp::load_matrices(rows.offset(run * warp::SIZE))))
            }
        }
    )*};
}

float_decoder!(f16, bf16);
