//! Arrays in a device's memory.

mod footprint;
mod rows;
mod strided;
mod tma;
mod transfer;
mod view;

use std::fmt;
use std::ops::Range;

use bytemuck::Pod;
use compat::DType;
pub(crate) use footprint::Footprint;
pub(crate) use rows::Rows;
use simt::{Global, GlobalMut};
use smallvec::SmallVec;
pub(crate) use strided::Strided;

use crate::device::Region;
use crate::error::ensure;
use crate::{Device, Error, Result};

/// As many dimensions as ggml has.
const MAX_RANK: usize = 4;

pub(crate) type Extents = SmallVec<[usize; MAX_RANK]>;

/// An array of up to four dimensions on a [`Device`], in ggml's bytes.
///
/// Shapes list the slowest dimension first, as NumPy's do. The last dimension is a *row*, which is
/// made of whole blocks. Views may have gaps between rows, and dimensions in any order.
///
/// A tensor is a handle: its clones and views share its memory, which lives as long as any of them.
#[derive(Clone)]
pub struct Tensor {
    device: Device,
    /// From the first byte to the last, gaps included.
    region: Region,
    dtype: DType,
    shape: Extents,
    /// The bytes between neighbours in each dimension; in the last one, between blocks.
    strides: Extents,
}

impl Device {
    /// A new tensor of zeros.
    pub fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let (strides, bytes) = packed_strides(dtype, shape)?;
        Ok(Tensor {
            device: self.owner(),
            region: self.allocate(bytes)?,
            dtype,
            shape: shape.into(),
            strides,
        })
    }
}

impl Tensor {
    /// The type of its values.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its extents, slowest first, counted in values.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The device that made it.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// A view of `range` along `dimension`. In the last dimension, the range must be whole blocks.
    pub fn narrow(&self, dimension: usize, range: Range<usize>) -> Result<Self> {
        let shape = self.shape();
        let fits = shape
            .get(dimension)
            .is_some_and(|&extent| range.start <= range.end && range.end <= extent);
        ensure!(
            fits,
            Shape,
            "a tensor of shape {shape:?} has no {range:?} in dimension {dimension}"
        );
        let (dtype, unit) = (self.dtype, self.unit(dimension));
        let whole = range.start.is_multiple_of(unit) && range.end.is_multiple_of(unit);
        ensure!(whole, Shape, "{range:?} is not whole {dtype} blocks of {unit} values");

        let mut view = self.clone();
        view.shape[dimension] = range.len();
        view.region = self.region.part(range.start / unit * self.strides[dimension], view.reach()?);
        Ok(view)
    }

    /// A view in which two dimensions have changed places. Ops want the values of a row side by side,
    /// so a view whose last dimension has moved is good only for copying.
    pub fn transpose(&self, first: usize, second: usize) -> Result<Self> {
        let (shape, last) = (self.shape(), first.max(second));
        ensure!(last < shape.len(), Shape, "a tensor of shape {shape:?} has no dimension {last}");
        let splits_blocks = first != second && self.unit(last) > 1;
        ensure!(!splits_blocks, Shape, "can't transpose the rows of {} blocks", self.dtype);
        let mut view = self.clone();
        view.shape.swap(first, second);
        view.strides.swap(first, second);
        Ok(view)
    }

    /// A view of the same values in another shape. The tensor must have no gaps, and not be transposed.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let (strides, bytes) = packed_strides(self.dtype, shape)?;
        ensure!(
            bytes == self.packed_bytes(),
            Shape,
            "can't reshape {:?} to {shape:?}",
            self.shape()
        );
        ensure!(self.is_packed(), Shape, "can't reshape a view that has gaps or is transposed");
        Ok(Self { shape: shape.into(), strides, ..self.clone() })
    }

    /// Its memory, gaps included, as an input of [`Device::launch`].
    pub fn global<T: Pod>(&self) -> Global<T> {
        self.region.global()
    }

    /// Its memory, gaps included, as an output of [`Device::launch`].
    pub fn global_mut<T: Pod>(&mut self) -> GlobalMut<T> {
        self.region.global_mut()
    }

    /// The tensor as a matrix for an op of `device`, whose errors call it `what`.
    pub(crate) fn rows(&self, device: &Device, what: &str) -> Result<Rows> {
        let rows = self.strided(device, what)?.as_rows();
        rows.ok_or_else(|| Error::Shape(format!("the rows of {what} are not evenly spaced")))
    }

    /// The same, for an op that takes rows at any distances.
    pub(crate) fn strided(&self, device: &Device, what: &str) -> Result<Strided> {
        device.check_owns(what, &self.device)?;
        let strided = self.layout();
        let is_usable = strided.has_packed_rows() || strided.is_empty();
        ensure!(is_usable, Shape, "the last dimension of {what} is transposed; copy it first");
        Ok(strided)
    }

    /// Where its blocks lie, whatever their order.
    pub(crate) fn layout(&self) -> Strided {
        let (mut shape, mut strides) = ([1; MAX_RANK], [self.dtype.block_bytes(); MAX_RANK]);
        let first = MAX_RANK - self.shape.len();
        shape[first..].copy_from_slice(&self.shape);
        strides[first..].copy_from_slice(&self.strides);
        Strided { region: self.region.clone(), dtype: self.dtype, shape, strides }
    }

    /// The values that one stride of `dimension` steps over.
    fn unit(&self, dimension: usize) -> usize {
        if dimension + 1 == self.shape.len() { self.dtype.block_values() } else { 1 }
    }

    fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    fn packed_bytes(&self) -> usize {
        self.shape.iter().product::<usize>() / self.dtype.block_values() * self.dtype.block_bytes()
    }

    fn is_packed(&self) -> bool {
        self.is_empty() || self.layout().is_packed()
    }
}

/// The strides and the size of a tensor without gaps.
fn packed_strides(dtype: DType, shape: &[usize]) -> Result<(Extents, usize)> {
    ensure!(shape.len() <= MAX_RANK, Shape, "shape {shape:?} has more than {MAX_RANK} dimensions");
    let (columns, unit) = (shape.last().copied().unwrap_or(1), dtype.block_values());
    ensure!(
        columns.is_multiple_of(unit),
        Shape,
        "rows of {columns} values are not whole {dtype} blocks of {unit}"
    );
    // Counting an empty dimension as 1 keeps every product of extents in range, whatever its order.
    let most_bytes =
        shape.iter().try_fold(size_of::<u64>(), |bytes, &extent| bytes.checked_mul(extent.max(1)));
    most_bytes
        .ok_or_else(|| Error::Shape(format!("shape {shape:?} is too large for any memory")))?;

    let (mut strides, mut bytes) = (Extents::from_slice(shape), dtype.block_bytes());
    for (dimension, &extent) in shape.iter().enumerate().rev() {
        strides[dimension] = bytes;
        bytes *= if dimension + 1 == shape.len() { extent / unit } else { extent };
    }
    Ok((strides, bytes))
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} {:?} on {})", self.dtype, self.shape(), self.device.info().spec)
    }
}
