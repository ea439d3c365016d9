//! A tensor whose bytes someone else owns.

use std::fmt;

use super::error::{Cause, Error};
use super::format::MAX_RANK;
use crate::DType;

/// A named tensor, borrowed from a [`Gguf`](super::Gguf) or from the caller.
///
/// Its data always has exactly the size that its type and shape call for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TensorView<'a> {
    pub(super) name: &'a str,
    pub(super) layout: Layout,
    pub(super) data: &'a [u8],
}

impl<'a> TensorView<'a> {
    /// A view of `data`, whose `shape` lists the slowest dimension first.
    ///
    /// # Errors
    ///
    /// If the shape has more than [`MAX_RANK`] dimensions or overflows, if its rows are not whole
    /// blocks, or if `data` has another size.
    pub fn new(
        name: &'a str,
        dtype: DType,
        shape: &[usize],
        data: &'a [u8],
    ) -> Result<Self, Error> {
        let refuse = |cause| Error::from(cause).in_tensor(name);
        let layout = Layout::new(dtype, shape).map_err(refuse)?;
        if data.len() != layout.bytes {
            return Err(refuse(Cause::WrongSize { expected: layout.bytes, found: data.len() }));
        }
        Ok(Self { name, layout, data })
    }

    /// The name. One from a file may hold control characters: escape it before printing it.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.layout.dtype
    }

    /// The extents, slowest first as in NumPy and PyTorch: a weight is `[N, K]`. Files and ggml
    /// list them the other way round. No product of them overflows.
    pub fn shape(&self) -> &[usize] {
        &self.layout.extents[..self.layout.rank]
    }

    /// The packed blocks, row after row.
    ///
    /// In a [`Gguf`](super::Gguf) they are aligned for their type unless the file sets an alignment
    /// below 8. Bytes given to [`TensorView::new`] stay where they are, aligned or not.
    pub fn data(&self) -> &'a [u8] {
        self.data
    }
}

impl fmt::Debug for TensorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorView")
            .field("name", &self.name)
            .field("dtype", &self.dtype())
            .field("shape", &self.shape())
            .finish_non_exhaustive()
    }
}

/// A type and a shape that go together, and the size that follows from them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Layout {
    dtype: DType,
    extents: [usize; MAX_RANK],
    rank: usize,
    pub bytes: usize,
}

impl Layout {
    pub fn new(dtype: DType, shape: &[usize]) -> Result<Self, Cause> {
        let rank = shape.len();
        let mut extents = [1; MAX_RANK];
        extents.get_mut(..rank).ok_or(Cause::Rank(rank))?.copy_from_slice(shape);

        // A zero must not hide absurd extents beside it, which callers will multiply too.
        extents
            .iter()
            .try_fold(1_isize, |values, &extent| values.checked_mul(extent.max(1).try_into().ok()?))
            .ok_or(Cause::ShapeOverflows)?;

        let columns = shape.last().copied().unwrap_or(1);
        if !columns.is_multiple_of(dtype.block_values()) {
            return Err(Cause::PartialBlock { dtype, columns });
        }
        let bytes = dtype.bytes_for_shape(shape).ok_or(Cause::ShapeOverflows)?;
        Ok(Self { dtype, extents, rank, bytes })
    }
}
