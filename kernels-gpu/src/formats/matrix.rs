//! A matrix of plain numbers or of whole blocks, as a kernel's parameter.

use bytemuck::Pod;
use simt::space::{Input, Output, Space};
use simt::{Parameter, View};

/// Rows of `T`s in global memory, which may have gaps between them.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Matrix<T, S = Input> {
    /// The first row.
    pub start: View<T, S>,
    /// The bytes from one row to the next.
    pub stride: u64,
    /// The rows, of which there is at least one.
    pub rows: u32,
    /// The values in a row.
    pub columns: u32,
}

/// A [`Matrix`] that the kernel writes.
pub type MatrixMut<T> = Matrix<T, Output>;

impl<T: Pod, S: Space> Matrix<T, S> {
    /// Row `index`. A tile that hangs over the edge gets the last row again, since its results are dropped.
    #[inline]
    pub fn row(self, index: u32) -> View<T, S> {
        let bytes_before = index.min(self.rows - 1) as usize * self.stride as usize;
        self.start.cast::<u8>().offset(bytes_before).cast()
    }

    /// Whether every row starts at a multiple of 16 bytes.
    #[inline]
    pub fn is_aligned(self) -> bool {
        (self.start.address() | self.stride as usize).is_multiple_of(16)
    }

    /// One value. Past the end of a row it is zero, which adds nothing to a sum.
    #[inline]
    #[track_caller]
    pub fn load_or_zero(self, row: u32, column: u32) -> T {
        if column < self.columns { self.row(row).load(column) } else { T::zeroed() }
    }
}

impl<T: Pod> MatrixMut<T> {
    /// Writes one value, unless it lies in the part of a tile that hangs over the edge.
    #[inline]
    #[track_caller]
    pub fn store(self, row: u32, column: u32, value: T) {
        if row < self.rows && column < self.columns {
            let bytes_before = row as usize * self.stride as usize;
            self.start.cast::<u8>().offset(bytes_before).cast().store(column, value);
        }
    }
}
