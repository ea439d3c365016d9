//! Parts of values, as plain data.

use std::ops::Range;

use super::Value;
use crate::tensor::Footprint;
use crate::{DType, Tensor};

/// Where an array lies in a value. A front end may name values in a way of its own, `V`, until it adds a node.
///
/// Nothing here is checked until a node runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct View<V = Value> {
    /// The type of its numbers.
    pub dtype: DType,
    /// Its extents, slowest first.
    pub shape: [usize; 4],
    /// The bytes between neighbours in each dimension; in the last one, between blocks.
    pub strides: [usize; 4],
    /// That of its first byte. In a movable value or a placeholder, only differences of addresses count.
    pub address: usize,
    /// Whose memory it is in.
    pub value: V,
}

impl<V: Copy> View<V> {
    /// One without gaps.
    pub fn packed(dtype: DType, shape: [usize; 4], address: usize, value: V) -> Self {
        let row = shape[3] / dtype.block_values() * dtype.block_bytes();
        let strides = [row * shape[2] * shape[1], row * shape[2], row, dtype.block_bytes()];
        Self { dtype, shape, strides, address, value }
    }

    pub(super) fn of(tensor: &Tensor, value: V) -> Self {
        let Footprint { address, dtype, shape, strides } = tensor.layout().footprint();
        Self { dtype, shape, strides, address, value }
    }

    /// The same place, in a value of another name.
    pub(super) fn of_value<W>(self, value: W) -> View<W> {
        let Self { dtype, shape, strides, address, .. } = self;
        View { dtype, shape, strides, address, value }
    }

    /// Whether it has no numbers.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// From its first byte to its last.
    pub fn bytes(&self) -> Range<usize> {
        self.footprint().bytes()
    }

    /// Whether its blocks are in order, with no gaps.
    pub fn is_packed(&self) -> bool {
        self.steps_like(&self.reshape(self.shape))
    }

    /// Whether it has at most this many dimensions.
    pub fn fits_rank(&self, rank: usize) -> bool {
        self.shape[..4 - rank].iter().all(|&extent| extent == 1)
    }

    /// A `range` along `dimension`. The last one must be of plain numbers.
    #[must_use]
    pub fn narrow(mut self, dimension: usize, range: Range<usize>) -> Self {
        self.address += range.start * self.strides[dimension];
        self.shape[dimension] = range.len();
        self
    }

    /// With two dimensions changed round.
    #[must_use]
    pub fn transpose(mut self, first: usize, second: usize) -> Self {
        self.shape.swap(first, second);
        self.strides.swap(first, second);
        self
    }

    /// The numbers of a [packed](Self::is_packed) view in another shape.
    #[must_use]
    pub fn reshape(self, shape: [usize; 4]) -> Self {
        Self::packed(self.dtype, shape, self.address, self.value)
    }

    /// Whether each row of plain numbers starts before the one before it has ended.
    pub(super) fn has_overlapping_rows(&self) -> bool {
        let ([.., rows, columns], [.., row_bytes, value_bytes]) = (self.shape, self.strides);
        rows > 1
            && !self.dtype.is_quantized()
            && (value_bytes..columns * value_bytes).contains(&row_bytes)
    }

    /// Whether `other` has the same strides, in the dimensions in which this one takes any steps.
    pub(super) fn steps_like(&self, other: &Self) -> bool {
        (0..4).all(|d| self.shape[d] == 1 || self.strides[d] == other.strides[d])
    }

    /// Whether `other` has each number in the same place.
    pub(super) fn is_same(&self, other: &Self) -> bool
    where
        V: PartialEq,
    {
        let place = |view: &Self| (view.value, view.dtype, view.address, view.shape);
        place(self) == place(other) && self.steps_like(other)
    }

    pub(super) fn footprint(&self) -> Footprint {
        let Self { address, dtype, shape, strides, .. } = *self;
        Footprint { address, dtype, shape, strides }
    }
}
