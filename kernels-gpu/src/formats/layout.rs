//! Where the blocks of a weight matrix lie in memory.
//!
//! ggml puts one block after another: [`Raw`]. An 18-byte block leaves its codes aligned to only two
//! bytes, so they can't be read 16 at a time. [`Tiled`] takes the blocks of 16 rows that stand above
//! one another, and puts like fields side by side. For Q4_0:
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
//! F16 and BF16 weights are tiled too, as if their blocks were single fields of [`FLOAT_FIELD`] bytes.

use core::array::from_fn;
use core::marker::PhantomData;

use bytemuck::{bytes_of_mut, cast_slice_mut};
use compat::f16;
use simt::{Global, byte_perm};

use crate::formats::{Fields, Format};

/// The rows that [`Tiled`] interleaves.
pub const GROUP_ROWS: u32 = 16;

/// The bytes of a row of plain numbers that stay together in [`Tiled`].
pub const FLOAT_FIELD: u32 = 16;

/// The byte at which byte `offset` of `row` lies, in a matrix of plain numbers.
pub fn float_offset<L: Layout>(row: u32, row_bytes: u64, offset: usize) -> usize {
    let (row_in_tile, field) = ((row % L::ROWS) as usize, FLOAT_FIELD as usize);
    let in_group = (offset / field * L::ROWS as usize + row_in_tile) * field + offset % field;
    (row as usize - row_in_tile) * row_bytes as usize + in_group
}

/// An order of a matrix's bytes. Both orders take `row_bytes` for each row.
pub trait Layout: Copy + 'static {
    /// How many rows are interleaved.
    const ROWS: u32;
    /// Whether no kernel ever writes it, so that it can be read while the previous one still runs.
    const IS_CONSTANT: bool;
}

/// ggml's own order.
#[derive(Clone, Copy, Debug)]
pub struct Raw;

/// The order of repacked weights. A matrix in it has whole groups of rows.
#[derive(Clone, Copy, Debug)]
pub struct Tiled;

impl Layout for Raw {
    const ROWS: u32 = 1;
    const IS_CONSTANT: bool = false;
}

impl Layout for Tiled {
    const ROWS: u32 = GROUP_ROWS;
    const IS_CONSTANT: bool = true;
}

/// A weight matrix in format `F` and layout `L`.
#[derive(Clone, Copy)]
pub struct Weights<F, L> {
    bytes: Global<u8>,
    row_bytes: u64,
    kind: PhantomData<(F, L)>,
}

impl<F: Format, L: Layout> Weights<F, L> {
    /// The matrix at `bytes`, which must be aligned to [`Format::ALIGNMENT`], or to 16 if it is tiled.
    pub fn new(bytes: Global<u8>, row_bytes: u64) -> Self {
        Self { bytes, row_bytes, kind: PhantomData }
    }

    /// Block `index` of `row`.
    pub fn block(self, row: u32, index: u32) -> BlockRef<F, L> {
        let row_in_tile = row % L::ROWS;
        let rows_before = (row - row_in_tile) as usize * self.row_bytes as usize;
        let tiles_before = index as usize * (F::BYTES * L::ROWS as usize);
        BlockRef {
            tile: self.bytes.offset(rows_before + tiles_before),
            row_in_tile,
            rows_below: 0,
            row_bytes: self.row_bytes,
            kind: self.kind,
        }
    }
}

/// One block of weights, still in memory. Its fields are named by their offsets in ggml's struct.
#[derive(Clone, Copy)]
pub struct BlockRef<F, L> {
    /// The start of this block and the ones that it is interleaved with.
    tile: Global<u8>,
    row_in_tile: u32,
    /// Kept apart from `row_in_tile`, so that a constant here becomes a constant offset in the load.
    rows_below: u32,
    row_bytes: u64,
    kind: PhantomData<(F, L)>,
}

impl<F: Format, L: Layout> BlockRef<F, L> {
    /// The block that is `rows` further down, in the same group.
    #[must_use]
    pub fn below(self, rows: u32) -> Self {
        Self { rows_below: rows, ..self }
    }

    /// The field of `length` bytes at `offset`, which must be one of [`Format::FIELDS`].
    pub fn field(self, offset: u32, length: u32) -> Global<u8> {
        let row_step = if L::ROWS == 1 { self.row_bytes as usize } else { length as usize };
        let ours = self.tile.offset(self.row_in_tile * length).offset(offset * L::ROWS);
        ours.offset(self.rows_below as usize * row_step)
    }

    /// Reads the whole block as ggml's struct: simple, and slow.
    #[track_caller]
    pub fn read(self) -> F {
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
}

impl<F: Format, L: Layout> Fields<4> for BlockRef<F, L> {
    fn first_word(self) -> u32 {
        0
    }

    #[track_caller]
    fn codes(self, offset: u32) -> [u32; 4] {
        self.words(offset)
    }

    /// Reads them as widely as their alignment allows.
    #[track_caller]
    fn words<const N: usize>(self, offset: u32) -> [u32; N] {
        let field = self.field(offset, 4 * N as u32);
        if L::ROWS == GROUP_ROWS || F::ALIGNMENT >= 4 * N {
            field.cast::<u32>().load_vector(0_u32)
        } else if F::ALIGNMENT >= 4 {
            field.cast::<[u32; N]>().load(0_u32)
        } else {
            load_from_even_address(field)
        }
    }

    #[track_caller]
    fn half(self, offset: u32) -> f16 {
        self.field(offset, 2).cast().load(0_u32)
    }

    #[track_caller]
    fn byte(self, offset: u32, index: u32) -> i8 {
        self.field(offset, 16).cast().load(index)
    }
}

/// Reads `N` words from an address that may lie in the middle of a word, and no byte outside them.
///
/// Either way, `N − 1` aligned words fit inside, and two halves are left over:
///
/// ```text
/// aligned    [word 0][word 1][word 2][odd|last]
/// shifted    [odd][word 0][word 1][word 2][last]
/// ```
#[track_caller]
fn load_from_even_address<const N: usize>(field: Global<u8>) -> [u32; N] {
    let shift = field.address() as u32 & 2;
    let half = |offset: u32| u32::from(field.offset(offset).cast::<u16>().load(0_u32));
    let size = 4 * N as u32;
    let (odd, last) = (half(if shift == 0 { size - 4 } else { 0 }), half(size - 2));
    let words = field.offset(shift).cast::<u32>();
    let tail = if shift == 0 { odd | last << 16 } else { last };
    let word = |i: usize| if i < N - 1 { words.load(i) } else { tail };
    let selector = if shift == 0 { 0x7654 } else { 0x5432 };
    from_fn(|i| byte_perm(if i == 0 { odd << 16 } else { word(i - 1) }, word(i), selector))
}
