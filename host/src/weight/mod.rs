//! The matrices that activations are multiplied with.

mod range;
mod tiling;

use std::fmt;

use compat::DType;
use compat::gguf::TensorView;
use kernels::tensor::CHUNK;
use tiling::Direction;

use crate::error::ensure;
use crate::formats::require;
use crate::tensor::Rows;
use crate::{Device, Result, Tensor, WEIGHT_TYPES, host_buffer};

/// How much is repacked at a time, which bounds the host memory that an upload needs.
const STAGING_BYTES: usize = 16 << 20;

/// A matrix of `rows` outputs by `columns` inputs on a [`Device`], ready for
/// [`matmul`](Device::matmul). Clones share its memory.
#[derive(Clone)]
pub struct Weight {
    tensor: Tensor,
    /// These first rows are in the tiled order. The rest are in ggml's.
    tiled_rows: usize,
    /// Whether a tiled row may hold a quantized value that is too large for an f16.
    exceeds_f16: bool,
}

impl Device {
    /// Uploads a matrix, and repacks it into the order that kernels read fastest.
    ///
    /// It takes exactly as many bytes as in the file. For bytes that come from elsewhere, make the
    /// view with [`TensorView::new`].
    pub fn upload_weight(&self, source: TensorView<'_>) -> Result<Weight> {
        let dtype = source.dtype();
        check_matrix(dtype, source.shape())?;
        let mut weight = Weight {
            tensor: self.zeros(dtype, source.shape())?,
            tiled_rows: 0,
            exceeds_f16: false,
        };
        if tiling::applies(dtype, weight.columns()) && !self.is_reference() {
            weight.tiled_rows = weight.rows() - weight.rows() % tiling::ROWS;
        }

        let [tiled, raw] = weight.parts(self)?;
        let (for_tiles, rest) = source.data().split_at(tiled.region.len());
        weight.exceeds_f16 = range::may_exceed_f16(dtype, for_tiles);
        let chunk_bytes = STAGING_BYTES.next_multiple_of((tiling::ROWS * tiled.stride).max(1));
        let mut staging = host_buffer(chunk_bytes.min(for_tiles.len()))?;
        for (index, chunk) in for_tiles.chunks(chunk_bytes).enumerate() {
            let staging = &mut staging[..chunk.len()];
            tiling::convert(Direction::Tile, dtype, tiled.stride, chunk, staging);
            self.queue().write(&tiled.region.part(index * chunk_bytes, chunk.len()), staging)?;
        }
        self.queue().write(&raw.region, rest)?;
        Ok(weight)
    }
}

impl Weight {
    /// Uses a matrix that is on the device already, in place and in ggml's own order.
    ///
    /// Later writes to the tensor change the weight. It can't use tensor cores, and other kernels are
    /// somewhat slower on it than on what [`Device::upload_weight`] makes.
    pub fn raw(tensor: Tensor) -> Result<Self> {
        check_matrix(tensor.dtype(), tensor.shape())?;
        Ok(Self { tensor, tiled_rows: 0, exceeds_f16: false })
    }

    /// The type of its values.
    pub fn dtype(&self) -> DType {
        self.tensor.dtype()
    }

    /// N: the outputs that it gives for each token.
    pub fn rows(&self) -> usize {
        self.tensor.shape()[0]
    }

    /// K: the values that it takes from each token.
    pub fn columns(&self) -> usize {
        self.tensor.shape()[1]
    }

    /// Its bytes in ggml's order, exactly as they were uploaded.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = self.tensor.to_bytes()?;
        if self.tiled_rows > 0 {
            let row_bytes = bytes.len() / self.rows();
            let chunk_bytes = STAGING_BYTES.next_multiple_of(tiling::ROWS * row_bytes);
            for chunk in bytes[..self.tiled_rows * row_bytes].chunks_mut(chunk_bytes) {
                let tiled = chunk.to_vec();
                tiling::convert(Direction::Untile, self.dtype(), row_bytes, &tiled, chunk);
            }
        }
        Ok(bytes)
    }

    /// What keeps tensor cores from multiplying it, if anything.
    pub(crate) fn why_not_on_tensor_cores(&self) -> Option<&'static str> {
        if self.tiled_rows == 0 || !self.columns().is_multiple_of(CHUNK as usize) {
            Some(
                "tensor cores need a matrix from `upload_weight`, with 16 rows or more of a multiple of 64 values",
            )
        } else {
            self.exceeds_f16
                .then_some("its scales allow values past 65504, which tensor cores can't hold")
        }
    }

    /// The tiled rows and the raw ones, for an op of `device`.
    pub(crate) fn parts(&self, device: &Device) -> Result<[Rows; 2]> {
        let rows = self.tensor.rows(device, "the weight")?;
        Ok([
            rows.some_rows(0, self.tiled_rows),
            rows.some_rows(self.tiled_rows, rows.count - self.tiled_rows),
        ])
    }
}

fn check_matrix(dtype: DType, shape: &[usize]) -> Result<()> {
    ensure!(
        shape.len() == 2,
        Shape,
        "a weight must be a matrix [N, K], but its shape is {shape:?}"
    );
    require("multiply with weights in", dtype, WEIGHT_TYPES)
}

impl fmt::Debug for Weight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Weight")
            .field("tensor", &self.tensor)
            .field("repacked", &(self.tiled_rows > 0))
            .finish()
    }
}
