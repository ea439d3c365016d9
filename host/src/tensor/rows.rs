//! A tensor as ops see it: rows at a constant distance.

use std::borrow::Cow;

use bytemuck::Pod;
use compat::DType;
use kernels::formats::{Matrix, MatrixMut};

use crate::device::Region;
use crate::{Result, host_buffer};

/// Rows of whole blocks that lie inside `region`, the first at its start.
#[derive(Clone)]
pub struct Rows {
    pub region: Region,
    pub dtype: DType,
    pub count: usize,
    pub columns: usize,
    /// The bytes from one row to the next.
    pub stride: usize,
}

impl Rows {
    /// Rows with no gaps, that fill `region`.
    pub fn packed(region: Region, dtype: DType, count: usize, columns: usize) -> Self {
        let mut rows = Self { region, dtype, count, columns, stride: 0 };
        rows.stride = rows.row_bytes();
        assert_eq!(rows.region.len(), count * rows.stride);
        rows
    }

    pub fn row_bytes(&self) -> usize {
        self.columns / self.dtype.block_values() * self.dtype.block_bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0 || self.columns == 0
    }

    /// As a kernel's parameter. Both extents must fit in 32 bits.
    pub fn matrix<T: Pod>(&self) -> Matrix<T> {
        let (rows, columns) = (self.count as u32, self.columns as u32);
        Matrix { start: self.region.global(), stride: self.stride as u64, rows, columns }
    }

    /// The same, for a kernel that writes them.
    pub fn matrix_mut<T: Pod>(&self) -> MatrixMut<T> {
        let Matrix { stride, rows, columns, .. } = self.matrix::<T>();
        Matrix { start: self.region.global_mut(), stride, rows, columns }
    }

    /// `count` rows from `first` on.
    pub fn some_rows(&self, first: usize, count: usize) -> Self {
        self.window(first * self.stride, count, self.columns)
    }

    /// `columns` values of each row from `first` on, both whole blocks.
    pub fn some_columns(&self, first: usize, columns: usize) -> Self {
        self.window(
            first / self.dtype.block_values() * self.dtype.block_bytes(),
            self.count,
            columns,
        )
    }

    /// `count` rows of `columns` values, from byte `offset` on.
    pub fn window(&self, offset: usize, count: usize, columns: usize) -> Self {
        let mut window = Self { count, columns, ..self.clone() };
        let bytes =
            if window.is_empty() { 0 } else { (count - 1) * self.stride + window.row_bytes() };
        window.region = self.region.part(offset, bytes);
        window
    }

    /// The rows back to back, given the bytes of `region`.
    pub fn gather<'a>(&self, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        if self.is_empty() || self.count == 1 || self.stride == self.row_bytes() {
            return Ok(bytes.into());
        }
        let mut packed = host_buffer(self.count * self.row_bytes())?;
        for (place, row) in packed.chunks_mut(self.row_bytes()).zip(bytes.chunks(self.stride)) {
            place.copy_from_slice(&row[..place.len()]);
        }
        Ok(packed.into())
    }

    /// Puts rows that are back to back in their places among the bytes of `region`.
    pub fn scatter(&self, packed: &[u8], bytes: &mut [u8]) {
        if !self.is_empty() {
            for (row, place) in packed.chunks(self.row_bytes()).zip(bytes.chunks_mut(self.stride)) {
                place[..row.len()].copy_from_slice(row);
            }
        }
    }
}
