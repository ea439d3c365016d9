//! A tensor whose bytes someone else owns.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use super::OpenFile;
use super::error::{Cause, Error};
use super::format::MAX_RANK;
use crate::DType;

/// A named tensor, borrowed from a [`Gguf`](super::Gguf) or from the caller.
///
/// Its data always has exactly the size that its type and shape call for.
#[derive(Clone, Copy)]
pub struct TensorView<'a> {
    pub(super) name: &'a str,
    pub(super) layout: Layout,
    pub(super) data: &'a [u8],
    /// The file that `data` is mapped from, and where in it that starts.
    pub(super) origin: Option<(&'a OpenFile, usize)>,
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
        Ok(Self { name, layout, data, origin: None })
    }

    /// The same bytes in another `shape`. They are still [read](Self::read) from any file that they are in.
    ///
    /// # Errors
    ///
    /// As for [`TensorView::new`].
    pub fn reshaped(self, shape: &[usize]) -> Result<Self, Error> {
        Ok(Self { origin: self.origin, ..Self::new(self.name, self.dtype(), shape, self.data)? })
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
    ///
    /// Those of a file are a memory map, so the file must not change while they are looked at or
    /// compared: if it has been cut short, the system ends the process. [`read`](Self::read) has no
    /// such condition.
    pub fn data(&self) -> &'a [u8] {
        self.data
    }

    /// The same bytes, of any alignment: a copy if they are in a file, and borrowed otherwise.
    ///
    /// # Errors
    ///
    /// If the file can't be read or has changed since it was opened, or if memory runs out.
    pub fn read(&self) -> Result<Cow<'a, [u8]>, Error> {
        self.read_part(0..self.data.len())
    }

    /// [`read`](Self::read), `bytes` at a time, for a tensor that need not be in memory at once.
    ///
    /// # Panics
    ///
    /// If `bytes` is 0.
    pub fn read_chunks(self, bytes: usize) -> impl Iterator<Item = Result<Cow<'a, [u8]>, Error>> {
        let size = self.data.len();
        let chunk = move |start: usize| self.read_part(start..start + bytes.min(size - start));
        (0..size).step_by(bytes).map(chunk)
    }

    fn read_part(&self, part: Range<usize>) -> Result<Cow<'a, [u8]>, Error> {
        let Some((file, start)) = self.origin else { return Ok(self.data[part].into()) };
        let bytes = file.read(start + part.start..start + part.end);
        bytes.map(Cow::Owned).map_err(|error| Error::from(Cause::Io(error)).in_file(file.path()))
    }
}

impl PartialEq for TensorView<'_> {
    fn eq(&self, other: &Self) -> bool {
        (self.name, self.layout, self.data) == (other.name, other.layout, other.data)
    }
}

impl Eq for TensorView<'_> {}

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
