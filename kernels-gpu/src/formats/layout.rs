//! Where the blocks of a weight matrix lie in memory.
//!
//! ggml puts one block after another: [`Raw`]. An 18-byte block leaves its codes aligned to only two
//! bytes, so they can't be read 16 at a time. [`Tiled`] takes a *row group* of 16 rows, and of the blocks
//! that stand above one another there, it puts like fields side by side. For Q4_0:
//!
//! ```text
//! Raw     row 0   [d|qs......][d|qs......] ...
//!         row 1   [d|qs......][d|qs......] ...
//!
//! Tiled   rows    [d0 d1 .. d15|qs0 qs1 .. qs15][d0 d1 .. d15|qs0 qs1 .. qs15] ...
//!         0..16    32 bytes     256 bytes         the next block of each row
//! ```
//!
//! Sixteen of anything are a multiple of 16 bytes, so every field is aligned, and no byte is added.
//!
//! F16, BF16 and F8 weights are tiled too, as `[chunk][upper or lower eight rows][field][row]`. A field has [`FLOAT_FIELD`] bytes. So
//! each eight are a *core matrix*, which tensor cores can read as it is.

use core::marker::PhantomData;

use bytemuck::{Pod, bytes_of_mut, cast_slice_mut};
use compat::f16;
use simt::space::{Input, Space, Streamed};
use simt::tensor::TILE_COLUMNS;
use simt::{Parameter, View};

use super::{Fields, Format, PAIR, SUB_BLOCK, pairs_in_block, unaligned, unpack_words};

/// The rows of a row group, which [`Tiled`] interleaves.
pub const GROUP_ROWS: u32 = 16;

/// The bytes of a row of plain numbers that stay together in [`Tiled`].
pub const FLOAT_FIELD: u32 = 16;
/// The rows whose fields of plain numbers lie side by side.
pub const CORE_ROWS: u32 = 8;

/// How many plain numbers of a tiled row group come before that of `row` and `column`, if a field has `in_a_field`.
#[inline]
const fn tiled_float_index(row: u32, column: u32, in_a_field: u32) -> usize {
    let (half, within) = (row / CORE_ROWS, column % TILE_COLUMNS);
    let field = within / in_a_field * CORE_ROWS + row % CORE_ROWS;
    let in_the_chunk = half * CORE_ROWS * TILE_COLUMNS + field * in_a_field + within % in_a_field;
    (column - within) as usize * GROUP_ROWS as usize + in_the_chunk as usize
}

/// How many bytes of a tiled row group come before field `field` of `row`, for plain numbers of `float_bytes` each.
#[inline]
pub const fn tiled_field_offset(row: u32, field: u32, float_bytes: usize) -> usize {
    let in_a_field = FLOAT_FIELD / float_bytes as u32;
    tiled_float_index(row, field * in_a_field, in_a_field) * float_bytes
}

/// An order of a matrix's bytes. Both orders take as many for each row.
pub trait Layout: Copy + Send + Sync + 'static {
    /// How many rows are interleaved.
    const ROWS: u32;
    /// Whether a kernel may read it before it has waited for the previous one. If that one could be
    /// writing the weights, the host doesn't let the two overlap.
    const MAY_BE_READ_EARLY: bool;
}

/// ggml's own order.
#[derive(Clone, Copy, Debug)]
pub struct Raw;

/// The order of repacked weights. Memory in it has whole row groups.
#[derive(Clone, Copy, Debug)]
pub struct Tiled;

impl Layout for Raw {
    const ROWS: u32 = 1;
    const MAY_BE_READ_EARLY: bool = false;
}

impl Layout for Tiled {
    const ROWS: u32 = GROUP_ROWS;
    const MAY_BE_READ_EARLY: bool = true;
}

/// A weight matrix in format `F` and layout `L`.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Weights<F, L, S = Input> {
    /// Its first byte. That is aligned to 16 if it is tiled, and otherwise as in an array of blocks.
    pub start: View<u8, S>,
    /// The bytes of a row, with any gap after it.
    pub row_bytes: u64,
    /// N, which is at least one.
    pub rows: u32,
    /// K.
    pub columns: u32,
    /// What all weights are to be multiplied by: 1, except in [Marlin's format](super::marlin).
    pub scale: f32,
    /// What the bytes are.
    pub kind: PhantomData<(F, L)>,
}

impl<F: Copy, L: Layout, S: Space> Weights<F, L, S> {
    /// A matrix whose size is only its caller's business.
    pub fn at(start: View<u8, S>, row_bytes: u64) -> Self {
        Self { start, row_bytes, rows: u32::MAX, columns: u32::MAX, scale: 1.0, kind: PhantomData }
    }

    /// Its row groups, of which the last may hang over the edge.
    pub fn row_groups(self) -> u32 {
        self.rows.div_ceil(GROUP_ROWS)
    }

    /// Where row group `group` starts. Past the last any will do, since its results are dropped.
    pub fn row_group(self, group: u32) -> View<u8, S> {
        let row = group.min((self.rows - 1) / GROUP_ROWS) * GROUP_ROWS;
        self.start.offset(row as usize * self.row_bytes as usize)
    }

    /// Where the value of `row` and `column` lies, if the weights are plain numbers.
    pub fn float(self, row: u32, column: u32) -> View<F, S>
    where
        F: Pod,
    {
        let (row_in_group, in_a_field) = (row % L::ROWS, FLOAT_FIELD / size_of::<F>() as u32);
        let group = self.start.offset((row - row_in_group) as usize * self.row_bytes as usize);
        group.cast().offset(match L::ROWS {
            1 => column as usize,
            _ => tiled_float_index(row_in_group, column, in_a_field),
        })
    }
}

impl<F: Format, L: Layout, S: Space> Weights<F, L, S> {
    /// Block `index` of `row`.
    pub fn block(self, row: u32, index: u32) -> BlockRef<F, L, S> {
        const { assert!(add_up_to(F::FIELDS, F::BYTES), "a format's fields must cover its block") };
        let row_in_group = row % L::ROWS;
        let rows_before = (row - row_in_group) as usize * self.row_bytes as usize;
        let blocks_before = index as usize * (F::BYTES * L::ROWS as usize);
        BlockRef {
            interleaved: self.start.offset(rows_before + blocks_before),
            row_in_group,
            rows_below: 0,
            row_bytes: self.row_bytes,
            kind: self.kind,
        }
    }
}

const fn add_up_to(lengths: &[u32], total: usize) -> bool {
    match lengths {
        [] => total == 0,
        [first, rest @ ..] => add_up_to(rest, total.wrapping_sub(*first as usize)),
    }
}

impl<F: Format, L: Layout, S: Space> Weights<F, L, S> {
    /// Loads pair `pair` of `row`.
    pub fn fetch(self, row: u32, pair: u32) -> F::Packed<4> {
        self.fetch_below(row, 0, pair)
    }

    /// Loads pair `pair` of the row that is `rows` below `row`, in the same row group.
    pub fn fetch_below(self, row: u32, rows: u32, pair: u32) -> F::Packed<4> {
        let block = self.block(row, pair / pairs_in_block::<F>());
        F::fetch(BlockRef { rows_below: rows, ..block }, pair % pairs_in_block::<F>())
    }
}

impl<F: Format, L: Layout> Weights<F, L> {
    /// The same, for a kernel that reads each weight once.
    pub fn streamed(self) -> Weights<F, L, Streamed> {
        let Self { start, row_bytes, rows, columns, scale, kind } = self;
        Weights { start: start.streamed(), row_bytes, rows, columns, scale, kind }
    }

    /// Asks the cache for about where pair `pair` of `row` lies. Neighbouring pairs share lines.
    pub fn prefetch(self, row: u32, pair: u32) {
        let pairs = pairs_in_block::<F>();
        let offset = pair % pairs * (F::BYTES as u32 / pairs);
        self.block(row, pair / pairs).field(offset, 0).prefetch(0_u32);
    }
}

/// One block of weights, still in memory. Its fields are named by their offsets in ggml's struct.
#[derive(Clone, Copy)]
pub struct BlockRef<F, L, S = Input> {
    /// The start of this block and the ones that it is interleaved with.
    interleaved: View<u8, S>,
    row_in_group: u32,
    /// Kept apart from `row_in_group`, so that a constant here becomes a constant offset in the load.
    rows_below: u32,
    row_bytes: u64,
    kind: PhantomData<(F, L)>,
}

impl<F: Format, L: Layout, S: Space> BlockRef<F, L, S> {
    /// What a field is aligned to, unless it is shorter: in ggml's order, only as well as the blocks are.
    const ALIGNMENT: u32 = if L::ROWS == 1 { 1 << (F::BYTES | 16).trailing_zeros() } else { 16 };

    /// The field of `length` bytes at `offset`, which must be one of [`Format::FIELDS`].
    pub fn field(self, offset: u32, length: u32) -> View<u8, S> {
        let row_step = if L::ROWS == 1 { self.row_bytes as usize } else { length as usize };
        let ours = self.interleaved.offset(self.row_in_group * length).offset(offset * L::ROWS);
        ours.offset(self.rows_below as usize * row_step)
    }
}

impl<F: Format, L: Layout> BlockRef<F, L> {
    /// Reads the whole block as ggml's struct: simple, and slow.
    #[track_caller]
    pub fn read(self) -> F {
        const { assert!(Self::ALIGNMENT >= 2, "the block is read two bytes at a time") };
        let mut block = F::zeroed();
        let halves: &mut [u16] = cast_slice_mut(bytes_of_mut(&mut block));
        let mut offset = 0;
        for &length in F::FIELDS {
            for i in 0..length / 2 {
                halves[(offset / 2 + i) as usize] =
                    self.field(offset, length).cast::<u16>().load(i);
            }
            offset += length;
        }
        block
    }

    /// Value `index` of a block of 32, for which it reads only one word of codes.
    #[track_caller]
    pub fn value(self, index: u32) -> f32 {
        const { assert!(F::VALUES == PAIR as usize, "a block must be one pair") };
        let one_word = OneWord { block: self, word: index % SUB_BLOCK / 4 };
        let [first, second] = unpack_words::<F, 1>(F::fetch(one_word, 0), 0);
        let sub_block = if index < SUB_BLOCK { first } else { second };
        let code = (sub_block.codes[0] >> (8 * (index % 4))) as i8;
        sub_block.scale * f32::from(code) + sub_block.min
    }
}

impl<F: Format, L: Layout, S: Space> BlockRef<F, L, S> {
    /// Reads words from byte `within` of a field on, as widely as their alignment allows.
    #[track_caller]
    fn load_words<const N: usize>(self, offset: u32, length: u32, within: u32) -> [u32; N] {
        let place = self.field(offset, length).offset(within);
        if Self::ALIGNMENT >= 4 * N as u32 {
            place.cast::<u32>().load_vector(0_u32)
        } else if Self::ALIGNMENT >= 4 {
            place.cast::<[u32; N]>().load(0_u32)
        } else {
            unaligned::load_words(self.field(0, 0), offset + within, Self::ALIGNMENT)
        }
    }
}

impl<F: Format, L: Layout, S: Space> Fields<4> for BlockRef<F, L, S> {
    fn first_word(self) -> u32 {
        0
    }

    #[track_caller]
    fn codes(self, offset: u32) -> [u32; 4] {
        self.words(offset)
    }

    #[track_caller]
    fn words<const N: usize>(self, offset: u32) -> [u32; N] {
        self.load_words(offset, 4 * N as u32, 0)
    }

    #[track_caller]
    fn word(self, offset: u32, length: u32, index: u32) -> u32 {
        let [word] = self.load_words(offset, length, 4 * index);
        word
    }

    #[track_caller]
    fn half(self, offset: u32) -> f16 {
        self.field(offset, 2).cast().load(0_u32)
    }

    #[track_caller]
    fn byte(self, offset: u32, length: u32, index: u32) -> u8 {
        self.field(offset, length).load(index)
    }
}

/// A block, of whose fields of codes only one word is wanted.
#[derive(Clone, Copy)]
struct OneWord<F, L> {
    block: BlockRef<F, L>,
    word: u32,
}

impl<F: Format, L: Layout> Fields<1> for OneWord<F, L> {
    fn first_word(self) -> u32 {
        self.word
    }

    #[track_caller]
    fn codes(self, offset: u32) -> [u32; 1] {
        [self.block.word(offset, 16, self.word)]
    }

    #[track_caller]
    fn words<const N: usize>(self, offset: u32) -> [u32; N] {
        self.block.words(offset)
    }

    #[track_caller]
    fn word(self, offset: u32, length: u32, index: u32) -> u32 {
        self.block.word(offset, length, index)
    }

    #[track_caller]
    fn half(self, offset: u32) -> f16 {
        self.block.half(offset)
    }

    #[track_caller]
    fn byte(self, offset: u32, length: u32, index: u32) -> u8 {
        self.block.byte(offset, length, index)
    }
}
