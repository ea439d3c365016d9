//! Tensors as TMA reads them.

use compat::DType;
use launch::TensorMap;

use super::{Rows, Tensor};
use crate::formats::require;
use crate::{Device, Result};

impl Device {
    /// Describes `matrix` to TMA, for a kernel of your own that copies tiles of `tile_rows` (1 to 256) by
    /// 64 values. It needs `sm_90a`, and F16 or BF16 rows that are aligned to 16 bytes.
    pub fn tensor_map(&self, matrix: &Tensor, tile_rows: u32) -> Result<TensorMap> {
        self.tensor_map_of(&matrix.rows(self, "the matrix")?, tile_rows)
    }

    pub(crate) fn tensor_map_of(&self, rows: &Rows, tile_rows: u32) -> Result<TensorMap> {
        require("map", rows.dtype, &[DType::F16, DType::BF16])?;
        let shape = [rows.count, rows.columns];
        Ok(self.as_ref().tensor_map(&rows.region, shape, rows.stride, tile_rows)?)
    }
}
