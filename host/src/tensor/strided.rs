//! A tensor as ops that broadcast see it: four dimensions, each with a stride of its own.

use compat::DType;

use super::{Footprint, MAX_RANK, Rows};
use crate::device::Region;

/// Blocks that lie inside `region`, the first at its start.
#[derive(Clone)]
pub struct Strided {
    pub region: Region,
    pub dtype: DType,
    /// In values, slowest first. A tensor with fewer dimensions gets leading ones.
    pub shape: [usize; MAX_RANK],
    /// The bytes between neighbours in each dimension; in the last one, between blocks.
    pub strides: [usize; MAX_RANK],
}

impl Strided {
    pub fn row_bytes(&self) -> usize {
        self.shape[3] / self.dtype.block_values() * self.dtype.block_bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Whether the blocks of a row are back to back.
    pub fn has_packed_rows(&self) -> bool {
        self.shape[3] <= self.dtype.block_values() || self.strides[3] == self.dtype.block_bytes()
    }

    /// Whether both have each value in the same place, so that an op can work in place.
    pub fn is_same_view(&self, other: &Self) -> bool {
        let same_step = |d: usize| self.shape[d] == 1 || self.strides[d] == other.strides[d];
        (self.region.address(), self.dtype, self.shape)
            == (other.region.address(), other.dtype, other.shape)
            && (0..MAX_RANK).all(same_step)
    }

    /// All its rows as one matrix, if they are packed and evenly spaced.
    pub fn as_rows(&self) -> Option<Rows> {
        let (region, dtype, columns) = (self.region.clone(), self.dtype, self.shape[3]);
        let mut rows = Rows { region, dtype, count: 1, columns, stride: self.row_bytes() };
        let mut is_even = self.has_packed_rows();
        for d in (0..3).rev().filter(|&d| self.shape[d] != 1) {
            if rows.count == 1 {
                rows.stride = self.strides[d];
            }
            is_even &= self.strides[d] == rows.count * rows.stride;
            rows.count *= self.shape[d];
        }
        (is_even || self.is_empty()).then_some(rows)
    }

    /// Whether its blocks are in order, with no gaps.
    pub fn is_packed(&self) -> bool {
        self.as_rows().is_some_and(|rows| rows.stride == rows.row_bytes())
    }

    pub fn footprint(&self) -> Footprint {
        let Self { dtype, shape, strides, .. } = *self;
        Footprint { address: self.region.address() as usize, dtype, shape, strides }
    }

    pub fn may_overlap(&self, other: &Self) -> bool {
        self.footprint().may_overlap(&other.footprint())
    }

    /// The matrix at `index` in the first two dimensions. Its rows must be packed.
    pub fn matrix(&self, index: [usize; 2]) -> Rows {
        let [_, _, count, columns] = self.shape;
        let stride = if count > 1 { self.strides[2] } else { self.row_bytes() };
        let rows = Rows { region: self.region.clone(), dtype: self.dtype, count, columns, stride };
        rows.window(index[0] * self.strides[0] + index[1] * self.strides[1], count, columns)
    }

    /// Its blocks back to back, given the bytes of `region`.
    pub fn gather(&self, bytes: &[u8], packed: &mut [u8]) {
        let (length, offsets) = self.segments();
        for (segment, offset) in packed.chunks_mut(length).zip(offsets) {
            segment.copy_from_slice(&bytes[offset..][..length]);
        }
    }

    /// Puts blocks that are back to back in their places among the bytes of `region`.
    pub fn scatter(&self, packed: &[u8], bytes: &mut [u8]) {
        let (length, offsets) = self.segments();
        for (segment, offset) in packed.chunks(length).zip(offsets) {
            bytes[offset..][..length].copy_from_slice(segment);
        }
    }

    /// The length of its contiguous segments, each a row or else a block, and where each starts.
    fn segments(&self) -> (usize, impl Iterator<Item = usize>) {
        let (mut shape, strides) = (self.shape, self.strides);
        let length;
        (length, shape[3]) = if self.has_packed_rows() {
            (self.row_bytes().max(1), 1)
        } else {
            (self.dtype.block_bytes(), shape[3] / self.dtype.block_values())
        };
        let offset = move |segment: usize| {
            let step = |(rest, offset): (usize, usize), d: usize| {
                (rest / shape[d], offset + rest % shape[d] * strides[d])
            };
            (0..MAX_RANK).rev().fold((segment, 0), step).1
        };
        (length, (0..shape.iter().product()).map(offset))
    }
}
