//! The descriptors through which TMA reads a matrix.

use std::collections::HashMap;

use compat::DType;
use simt::Tier;

use super::{Device, Region, lock};
use crate::error::ensure;
use crate::formats::require;
use crate::tensor::Rows;
use crate::{Result, Tensor};

const BYTES: usize = simt::TensorMap::DESCRIPTOR_BYTES;
/// How many descriptors are allocated at a time.
const SLOTS: usize = 256;

/// All that a descriptor says.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TiledMatrix {
    pub address: u64,
    pub shape: [u64; 2],
    pub stride: u64,
    pub tile_rows: u32,
}

/// A model multiplies the same few buffers again and again, so a device remembers its latest descriptors.
/// None is ever overwritten: whoever still uses one keeps its allocation alive.
#[derive(Default)]
pub(super) struct Descriptors {
    known: HashMap<TiledMatrix, Region>,
    unused: Vec<Region>,
}

/// A matrix as TMA reads it, made by [`Device::tensor_map`]. It keeps the matrix alive.
pub struct TensorMap {
    pub(crate) descriptor: Region,
    matrix: Region,
}

impl TensorMap {
    /// As an input of [`Device::launch`]. This map must live as long as that launch can run.
    pub fn global(&self) -> simt::TensorMap {
        simt::TensorMap::new(self.descriptor.global(), self.matrix.global())
    }
}

impl std::fmt::Debug for TensorMap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TensorMap").finish_non_exhaustive()
    }
}

impl Device {
    /// Describes `matrix` to TMA, for a kernel of your own that copies tiles of `tile_rows` (1 to 256) by
    /// 64 values. It needs `sm_90a`, and F16 or BF16 rows that are aligned to 16 bytes.
    pub fn tensor_map(&self, matrix: &Tensor, tile_rows: u32) -> Result<TensorMap> {
        self.tensor_map_of(&matrix.rows(self, "the matrix")?, tile_rows)
    }

    pub(crate) fn tensor_map_of(&self, rows: &Rows, tile_rows: u32) -> Result<TensorMap> {
        ensure!(self.info().tier == Some(Tier::Sm90a), Unsupported, "TMA needs sm_90a");
        require("map", rows.dtype, &[DType::F16, DType::BF16])?;
        ensure!((1..=256).contains(&tile_rows), Shape, "a tile has 1 to 256 rows, not {tile_rows}");
        let matrix = TiledMatrix {
            address: rows.region.address(),
            shape: [rows.count as u64, rows.columns as u64],
            stride: if rows.count == 1 { rows.stride.next_multiple_of(16) } else { rows.stride }
                as u64,
            tile_rows,
        };
        let fits = matrix.shape.iter().all(|extent| (1..=i32::MAX as u64).contains(extent));
        ensure!(fits, Shape, "TMA can't read a matrix of shape {:?}", matrix.shape);
        let is_aligned = (matrix.address | matrix.stride).is_multiple_of(16);
        ensure!(is_aligned, Shape, "TMA needs rows that are aligned to 16 bytes");
        Ok(TensorMap { descriptor: self.descriptor(matrix)?, matrix: rows.region.clone() })
    }

    fn descriptor(&self, matrix: TiledMatrix) -> Result<Region> {
        let mut descriptors = lock(&self.shared.descriptors);
        if let Some(known) = descriptors.known.get(&matrix) {
            return Ok(known.clone());
        }
        if descriptors.unused.is_empty() {
            let memory = self.allocate((SLOTS + 1) * BYTES)?;
            let first = memory.address().wrapping_neg() as usize % BYTES;
            let unused = (0..SLOTS).map(|slot| memory.part(first + slot * BYTES, BYTES)).collect();
            *descriptors = Descriptors { known: HashMap::new(), unused };
        }
        let bytes = match &self.shared.gpu {
            Some(gpu) => gpu.describe(matrix)?,
            None => {
                simt::TensorMap::simulated_descriptor(matrix.shape, matrix.stride, matrix.tile_rows)
            }
        };
        let region = descriptors.unused.pop().expect("there was a slot, or there are new ones");
        self.queue().write(&region, &bytes)?;
        descriptors.known.insert(matrix, region.clone());
        Ok(region)
    }
}
