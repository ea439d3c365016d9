//! The operands of tensor cores: fragments in registers, and tiles in shared memory.
//!
//! A tensor core computes `C += A · Bᵀ`, where the rows of both A and B run along K. A *fragment* is
//! one lane's share of a matrix that a warp holds. Lane `4·g + t` has:
//!
//! ```text
//! A, 16 rows × 16       B, 8 rows × 16        C, 16 × 8
//! word 0: row g,     k = 2t, 2t+1    word 0: row g, k = 2t, 2t+1      0, 1: row g,     columns 2t, 2t+1
//! word 1: row g + 8, k = 2t, 2t+1    word 1: row g, k = 2t+8, 2t+9    2, 3: row g + 8, columns 2t, 2t+1
//! word 2: row g,     k = 2t+8, 2t+9
//! word 3: row g + 8, k = 2t+8, 2t+9
//! ```
//!
//! [`warp::mma`] and [`warpgroup::mma`](crate::warpgroup::mma) multiply them. Fragments side by side make
//! an [`AccumulatorTile`] or an [`OperandTile`], which know the row and the column of each register.

mod registers;

use core::marker::PhantomData;

use bytemuck::Pod;
use half::{bf16, f16};

pub use self::registers::{AccumulatorTile, OperandTile, Position};
use crate::{Shared, backend, warp};

mod sealed {
    pub trait Sealed {}
    impl Sealed for half::f16 {}
    impl Sealed for half::bf16 {}
}

/// A 16-bit type that tensor cores multiply.
pub trait Element: sealed::Sealed + Pod {
    /// Whether it is `bf16` rather than `f16`.
    const IS_BF16: bool;

    /// The nearest two values, in one word.
    #[inline]
    fn pack(low: f32, high: f32) -> u32 {
        backend::pack::<Self>(low, high)
    }
}

impl Element for f16 {
    const IS_BF16: bool = false;
}

impl Element for bf16 {
    const IS_BF16: bool = true;
}

/// A lane's words of a matrix of `T`s.
#[derive(Clone, Copy, Debug)]
pub struct Fragment<T, const WORDS: usize> {
    pub(crate) words: [u32; WORDS],
    element: PhantomData<T>,
}

impl<T: Element, const WORDS: usize> Fragment<T, WORDS> {
    /// The fragment with these words, each a pair of `T`s.
    #[inline]
    pub fn new(words: [u32; WORDS]) -> Self {
        Self { words, element: PhantomData }
    }

    /// Its words.
    #[inline]
    pub fn words(self) -> [u32; WORDS] {
        self.words
    }
}

/// A lane's share of 16 rows by 16 values.
pub type FragmentA<T> = Fragment<T, 4>;
/// A lane's share of 8 rows by 16 values.
pub type FragmentB<T> = Fragment<T, 2>;
/// A lane's share of 16 by 8 sums.
pub type Accumulator = [f32; 4];

/// The values in a row of a [`SwizzledTile`].
pub const TILE_COLUMNS: u32 = 64;
/// The bytes in a row of a [`SwizzledTile`].
pub const TILE_ROW_BYTES: u32 = 2 * TILE_COLUMNS;

/// Rows of 64 values in shared memory, in the hardware's 128-byte swizzle.
///
/// Eight rows' first 16 bytes would all lie on the same four banks. So the 16-byte chunks of each row
/// are permuted: chunk `c` of row `r` is stored at place `c ^ (r % 8)`.
#[derive(Clone, Copy, Debug)]
pub struct SwizzledTile<T> {
    pub(crate) start: Shared<T>,
}

impl<T: Element> SwizzledTile<T> {
    /// The tile at `start`, which must be aligned to 128 bytes, and to 1024 for `wgmma`.
    #[inline]
    pub fn new(start: Shared<T>) -> Self {
        Self { start }
    }

    /// The byte offset of values `8·chunk..8·chunk + 8` of `row`.
    #[inline]
    pub const fn chunk_offset(row: u32, chunk: u32) -> u32 {
        row * TILE_ROW_BYTES + (chunk ^ (row % 8)) * 16
    }

    /// Loads rows `8·fragment..8·fragment + 8`, as B operands for the first or second `half` of the columns.
    #[inline]
    #[track_caller]
    pub fn load_b(self, fragment: u32, half: u32) -> [FragmentB<T>; 2] {
        let lane = warp::lane_id();
        let chunk =
            self.start.cast::<u8>().offset(Self::chunk_offset(lane % 8, 4 * half + lane / 8));
        let [a, b, c, d] = warp::load_matrices(chunk.offset(fragment * 8 * TILE_ROW_BYTES));
        [Fragment::new([a, b]), Fragment::new([c, d])]
    }
}

/// A warpgroup's 64 rows of an A operand, which `wgmma` [reads from shared memory](crate::warpgroup::issue_from_shared).
#[derive(Clone, Copy, Debug)]
pub struct SharedOperand<T> {
    pub(crate) start: Shared<T>,
    pub(crate) layout: Layout,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Layout {
    Swizzled { panels: u32 },
    CoreMatrices { to_the_right: u32, below: u32 },
}

impl<T: Element> SharedOperand<T> {
    /// So many tiles of 64 rows, or *panels*, from the `first` on. Each has the next 64 values along K, and B must have as many.
    #[inline]
    pub fn swizzled(first: SwizzledTile<T>, panels: u32) -> Self {
        Self { start: first.start, layout: Layout::Swizzled { panels } }
    }

    /// 64 values along K, as *core matrices*: each is 8 rows of 8 values, in 128 bytes without gaps. From any of them, the one
    /// `to_the_right` and the one `below` are so many bytes on. Those and the `start` are multiples of 16.
    #[inline]
    pub fn of_core_matrices(start: Shared<T>, to_the_right: u32, below: u32) -> Self {
        Self { start, layout: Layout::CoreMatrices { to_the_right, below } }
    }
}
