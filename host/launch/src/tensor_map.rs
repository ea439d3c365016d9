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
    pub shape: [u64; 2],
    pub stride: u64,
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
        ensure!(self.info().tier == Some(Tier::Sm90a), Unsupported, "TMA needs sm_90a");
        ensure!(matrix.device_id() == self.id(), Invalid, "the matrix is another Device's");
        ensure!((1..=256).contains(&tile_rows), Shape, "a tile has 1 to 256 rows, not {tile_rows}");
        let fits = shape.iter().all(|extent| (1..=i32::MAX as usize).contains(extent));
        ensure!(fits, Shape, "TMA can't read a matrix of shape {shape:?}");
        let ([rows, columns], room) = (shape, matrix.len());
        let bytes = (rows - 1).saturating_mul(stride).saturating_add(columns * size_of::<u16>());
        ensure!(bytes <= room, Shape, "a matrix of {bytes} bytes doesn't fit in {room}");
        let stride = if rows == 1 { bytes.next_multiple_of(16) } else { stride } as u64;
        let (address, shape) = (matrix.address(), shape.map(|extent| extent as u64));
        let is_aligned = (address | stride).is_multiple_of(16);
        ensure!(is_aligned, Shape, "TMA needs rows that are aligned to 16 bytes");
        let descriptor = match self.gpu() {
            Some(gpu) => gpu.describe(TiledMatrix { address, shape, stride, tile_rows })?,
            None => simt::TensorMap::simulated_descriptor(shape, stride, tile_rows),
        };
        Ok(TensorMap { descriptor, matrix: matrix.clone() })
    }
}
