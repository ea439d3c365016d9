//! The descriptors through which TMA reads a matrix.

use std::fmt;

use simt::Tier;

use crate::error::ensure;
use crate::{Device, Region, Result};

/// All that a descriptor says.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only a driver reads all of it"))]
pub(crate) struct TiledMatrix {
    pub address: u64,
    /// 2 for one matrix, and 4 for a batch.
    pub rank: u32,
    pub shape: [u64; 4],
    pub strides: [u64; 3],
    pub tile_rows: u32,
}

/// A matrix as TMA reads it. It keeps the matrix alive.
pub struct TensorMap {
    descriptor: [u8; simt::TensorMap::DESCRIPTOR_BYTES],
    matrix: Region,
}

impl TensorMap {
    /// As an input of a launch, which takes a copy of the descriptor. Only the matrix has to outlive that.
    pub fn global(&self) -> simt::TensorMap {
        simt::TensorMap::new(self.descriptor, self.matrix.global())
    }
}

impl fmt::Debug for TensorMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorMap").finish_non_exhaustive()
    }
}

impl Device {
    /// Describes a `matrix` of 16-bit values to TMA, for a kernel that copies tiles of `tile_rows` (1 to 256)
    /// by 64 values. It needs `sm_90a`, and rows that are aligned to 16 bytes and `stride` bytes apart.
    ///
    /// This neither allocates nor waits, so it may be called while a stream is being captured.
    pub fn tensor_map(
        &self,
        matrix: &Region,
        shape: [usize; 2],
        stride: usize,
        tile_rows: u32,
    ) -> Result<TensorMap> {
        self.describe(matrix, 2, [1, 1, shape[0], shape[1]], [0, 0, stride], tile_rows)
    }

    /// The same for a batch of matrices in two dimensions, which a kernel reads with
    /// [`copy_tile_of`](simt::barrier::MBarrier::copy_tile_of). The `strides` are the bytes of a step along each dimension but the last.
    pub fn tensor_map_of_batch(
        &self,
        matrices: &Region,
        shape: [usize; 4],
        strides: [usize; 3],
        tile_rows: u32,
    ) -> Result<TensorMap> {
        self.describe(matrices, 4, shape, strides, tile_rows)
    }

    fn describe(
        &self,
        matrix: &Region,
        rank: u32,
        shape: [usize; 4],
        strides: [usize; 3],
        tile_rows: u32,
    ) -> Result<TensorMap> {
        ensure!(self.info().tier == Some(Tier::Sm90a), Unsupported, "TMA needs sm_90a");
        ensure!(matrix.device_id() == self.id(), Invalid, "the matrix is another Device's");
        ensure!((1..=256).contains(&tile_rows), Shape, "a tile has 1 to 256 rows, not {tile_rows}");
        let fits = shape.iter().all(|extent| (1..=i32::MAX as usize).contains(extent));
        ensure!(fits, Shape, "TMA can't read a matrix of shape {:?}", &shape[4 - rank as usize..]);
        let (row_bytes, room) = (shape[3] * size_of::<u16>(), matrix.len());
        let to_the_last = (0..3).map(|d| (shape[d] - 1).saturating_mul(strides[d]));
        let bytes = to_the_last.fold(row_bytes, usize::saturating_add);
        ensure!(bytes <= room, Shape, "a matrix of {bytes} bytes doesn't fit in {room}");
        // The driver checks even a stride that is never used.
        let strides = [0, 1, 2].map(
            |d| if shape[d] == 1 { row_bytes.next_multiple_of(16) } else { strides[d] } as u64,
        );
        let (address, shape) = (matrix.address(), shape.map(|extent| extent as u64));
        let is_aligned = strides.iter().chain([&address]).all(|bytes| bytes.is_multiple_of(16));
        ensure!(is_aligned, Shape, "TMA needs rows that are aligned to 16 bytes");
        let descriptor = match self.gpu() {
            Some(gpu) => gpu.describe(TiledMatrix { address, rank, shape, strides, tile_rows })?,
            None if rank == 2 => {
                simt::TensorMap::simulated_descriptor([shape[2], shape[3]], strides[2], tile_rows)
            }
            None => simt::TensorMap::simulated_descriptor_of_batch(shape, strides, tile_rows),
        };
        Ok(TensorMap { descriptor, matrix: matrix.clone() })
    }
}
