//! The matrices that activations are multiplied with.

mod format;
mod marlin;
mod range;
mod resident;
mod tiling;

use std::fmt;

use compat::DType;
use compat::gguf::TensorView;
pub use format::WeightFormat;
use kernels::formats::fragments::CHUNK;
pub(crate) use resident::Resident;
use tiling::Direction;

use crate::device::Region;
use crate::error::ensure;
use crate::formats::require;
use crate::tensor::{Extents, Rows};
use crate::{Device, Error, Result, Tensor, WEIGHT_TYPES, host_buffer};

/// How much is read and repacked at a time, which bounds the host memory that an upload needs.
const STAGING_BYTES: usize = 16 << 20;

/// A matrix of `rows` outputs by `columns` inputs on a [`Device`], or a batch of such matrices, ready
/// for [`matmul`](Device::matmul). Clones share its memory.
#[derive(Clone)]
pub struct Weight {
    tensor: Tensor,
    shape: Extents,
    storage: Storage,
}

#[derive(Clone)]
enum Storage {
    Ggml {
        /// Whether whole groups of rows are in the tiled order. Any rows after them are in ggml's, and in a
        /// batch there are none.
        is_tiled: bool,
        /// Whether a tiled row may hold a quantized value that is too large for an f16.
        exceeds_f16: bool,
    },
    Marlin(Resident),
    /// Marlin's format on the `cpu` device, which holds it as f32s.
    Dequantized,
}

impl Device {
    /// Uploads a matrix `[N, K]` or a batch of them, and repacks it into the order that kernels read fastest.
    ///
    /// It takes exactly as many bytes as in the file. For bytes that come from elsewhere, make the
    /// view with [`TensorView::new`].
    pub fn upload_weight(&self, source: TensorView<'_>) -> Result<Weight> {
        check_matrices(source.dtype(), source.shape())?;
        Weight::fill(self.zeros(source.dtype(), source.shape())?, source)
    }
}

impl Weight {
    /// [`Device::upload_weight`] into memory that you have: `tensor`, of which `bytes` are the values in
    /// ggml's order. It must have no gaps, and be aligned to 16 bytes.
    ///
    /// From then on the tensor holds them in a private order, and only [`to_bytes`](Self::to_bytes) can
    /// read them.
    pub fn upload_to(tensor: Tensor, bytes: &[u8]) -> Result<Self> {
        tensor.check_size(bytes.len())?;
        Self::fill(tensor, TensorView::new("", DType::I8, &[bytes.len()], bytes)?)
    }

    /// Only the bytes of `source` count, and there must be as many as `tensor` takes.
    fn fill(tensor: Tensor, source: TensorView<'_>) -> Result<Self> {
        let (dtype, device, layout) = (tensor.dtype(), tensor.device().clone(), tensor.layout());
        let is_aligned = layout.region.address().is_multiple_of(Region::ALIGNMENT as u64);
        let is_usable = layout.is_empty() || layout.is_packed() && is_aligned;
        ensure!(
            is_usable,
            Shape,
            "a weight's memory must have no gaps, and be aligned to 16 bytes"
        );
        let mut weight = Self::raw(tensor)?;
        let has_groups = weight.rows() >= tiling::ROWS
            && (!weight.is_batch() || weight.rows().is_multiple_of(tiling::ROWS));
        let is_tiled =
            has_groups && tiling::applies(dtype, weight.columns()) && !device.is_reference();
        weight.storage = Storage::Ggml { is_tiled, exceeds_f16: false };

        let [tiled, raw] = weight.parts(&device)?;
        let (tiled_bytes, group_bytes) =
            (tiled.region.len(), if is_tiled { tiling::ROWS * tiled.stride } else { 1 });
        let chunk_bytes = STAGING_BYTES.next_multiple_of(group_bytes);
        let (mut staging, mut exceeds_f16) = (host_buffer(chunk_bytes.min(tiled_bytes))?, false);
        for (start, chunk) in (0..).step_by(chunk_bytes).zip(source.read_chunks(chunk_bytes)) {
            let chunk = chunk?;
            exceeds_f16 = exceeds_f16 || is_tiled && range::may_exceed_f16(dtype, &chunk);
            let (for_tiles, rest) =
                chunk.split_at(tiled_bytes.saturating_sub(start).min(chunk.len()));
            if !for_tiles.is_empty() {
                let staging = &mut staging[..for_tiles.len()];
                tiling::convert(Direction::Tile, dtype, tiled.stride, for_tiles, staging);
                device.queue().write(&tiled.region.part(start, staging.len()), staging)?;
            }
            if !rest.is_empty() {
                let place = raw.region.part(start.saturating_sub(tiled_bytes), rest.len());
                device.queue().write(&place, rest)?;
            }
        }
        weight.storage = Storage::Ggml { is_tiled, exceeds_f16 };
        Ok(weight)
    }

    /// Uses a matrix or a batch that is on the device already, in place and in ggml's own order.
    ///
    /// Later writes to the tensor change the weight. It can't use tensor cores, and other kernels are
    /// somewhat slower on it than on what [`Device::upload_weight`] makes.
    pub fn raw(tensor: Tensor) -> Result<Self> {
        check_matrices(tensor.dtype(), tensor.shape())?;
        let storage = Storage::Ggml { is_tiled: false, exceeds_f16: false };
        Ok(Self { shape: tensor.shape().into(), tensor, storage })
    }

    /// This matrix and `next` as one, which gives both their outputs in a single launch. There is none
    /// unless they are views of one tensor, with the rows of `next` right behind its own and in the same order.
    pub fn followed_by(&self, next: &Self) -> Option<Self> {
        let (
            &Storage::Ggml { is_tiled, exceeds_f16 },
            &Storage::Ggml { exceeds_f16: next_exceeds, .. },
        ) = (&self.storage, &next.storage)
        else {
            return None;
        };
        let has_whole_groups = !is_tiled || self.rows().is_multiple_of(tiling::ROWS);
        let tensor = self.tensor.followed_by(&next.tensor)?;
        let storage = Storage::Ggml { is_tiled, exceeds_f16: exceeds_f16 || next_exceeds };
        (is_tiled == next.is_tiled() && has_whole_groups).then(|| Self {
            shape: tensor.shape().into(),
            tensor,
            storage,
        })
    }

    /// What it is made of.
    pub fn format(&self) -> WeightFormat {
        match self.storage {
            Storage::Ggml { .. } => self.tensor.dtype().into(),
            Storage::Marlin(_) | Storage::Dequantized => WeightFormat::Marlin,
        }
    }

    /// `[N, K]`, after the one or two dimensions of a batch.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// N: the outputs that it gives for each token.
    pub fn rows(&self) -> usize {
        self.shape[self.shape.len() - 2]
    }

    /// K: the values that it takes from each token.
    pub fn columns(&self) -> usize {
        self.shape[self.shape.len() - 1]
    }

    /// Its bytes in ggml's order, exactly as they were uploaded. Marlin's format has none such.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let (dtype, mut bytes) = (self.ggml_type()?, self.tensor.to_bytes()?);
        if self.is_tiled() {
            let [tiled, _] = self.parts(self.tensor.device())?;
            let chunk_bytes = STAGING_BYTES.next_multiple_of(tiling::ROWS * tiled.row_bytes());
            for chunk in bytes[..tiled.region.len()].chunks_mut(chunk_bytes) {
                let before = chunk.to_vec();
                tiling::convert(Direction::Untile, dtype, tiled.stride, &before, chunk);
            }
        }
        Ok(bytes)
    }

    /// Its type, for what can't be done with Marlin's format.
    pub(crate) fn ggml_type(&self) -> Result<DType> {
        match self.format() {
            WeightFormat::Ggml(dtype) => Ok(dtype),
            format => Err(Error::Unsupported(format!(
                "a weight in {format}'s format can only be multiplied"
            ))),
        }
    }

    /// Whether any of it is tiled or interleaved.
    pub(crate) fn is_tiled(&self) -> bool {
        match &self.storage {
            Storage::Ggml { is_tiled, .. } => *is_tiled,
            Storage::Marlin(resident) => resident.is_tiled,
            Storage::Dequantized => false,
        }
    }

    pub(crate) fn is_batch(&self) -> bool {
        self.shape.iter().rev().skip(2).any(|&extent| extent != 1)
    }

    /// What keeps tensor cores from multiplying it, if anything.
    pub(crate) fn why_not_on_tensor_cores(&self) -> Option<&'static str> {
        let Storage::Ggml { is_tiled, exceeds_f16 } = self.storage else { return None };
        if !is_tiled || !self.columns().is_multiple_of(CHUNK as usize) {
            Some(
                "tensor cores need a matrix from `upload_weight`, with 16 rows or more of a multiple of 64 values",
            )
        } else {
            exceeds_f16
                .then_some("its scales allow values past 65504, which tensor cores can't hold")
        }
    }

    /// What holds its bytes.
    pub(crate) fn tensor(&self) -> &Tensor {
        &self.tensor
    }

    /// The tiled rows and the raw ones of all its matrices together, for an op of `device`.
    pub(crate) fn parts(&self, device: &Device) -> Result<[Rows; 2]> {
        self.ggml_type()?;
        Ok(self.split(&self.tensor.rows(device, "the weight")?))
    }

    /// The pieces of the matrix at `index` in the batch, each with the number of its first row.
    pub(crate) fn pieces(&self, index: [usize; 2]) -> Vec<(usize, Resident)> {
        if let Storage::Marlin(resident) = &self.storage {
            return vec![(0, resident.clone())];
        }
        let [tiled, raw] = self.split(&self.tensor.layout().matrix(index));
        vec![(tiled.count, Resident::ggml(raw, false)), (0, Resident::ggml(tiled, true))]
    }

    fn split(&self, rows: &Rows) -> [Rows; 2] {
        let raw_rows = if self.is_tiled() { self.rows() % tiling::ROWS } else { rows.count };
        let tiled_rows = rows.count - raw_rows;
        [rows.some_rows(0, tiled_rows), rows.some_rows(tiled_rows, raw_rows)]
    }
}

fn check_matrices(dtype: DType, shape: &[usize]) -> Result<()> {
    ensure!(
        shape.len() >= 2,
        Shape,
        "a weight must be a matrix [N, K] or a batch of them, but its shape is {shape:?}"
    );
    require("multiply with weights in", dtype, WEIGHT_TYPES)
}

impl fmt::Debug for Weight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (format, shape, device) =
            (self.format(), self.shape(), self.tensor.device().info().spec);
        write!(
            f,
            "Weight({format} {shape:?} on {device}, {})",
            if self.is_tiled() { "repacked" } else { "raw" }
        )
    }
}
