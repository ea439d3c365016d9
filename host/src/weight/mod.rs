//! The matrices that activations are multiplied with.

mod format;
mod marlin;
pub(crate) mod repack;
mod resident;
mod untile;

use std::fmt;

use compat::DType;
use compat::gguf::TensorView;
pub use format::WeightFormat;
use kernels::formats::layout::GROUP_ROWS;
pub(crate) use resident::{Layout, Resident};

use crate::device::Region;
use crate::error::ensure;
use crate::formats::require;
use crate::tensor::{Extents, Rows};
use crate::{Device, Error, Result, Tensor, WEIGHT_TYPES};

/// How much is read or repacked at a time, which bounds the further memory that an upload needs.
const STAGING_BYTES: usize = 16 << 20;
const ROWS: usize = GROUP_ROWS as usize;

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
    /// If it is tiled, any rows after the last whole row group are in ggml's order. In a batch there are none.
    Ggml(Layout),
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
        let weight = Weight::upload(self.zeros(source.dtype(), source.shape())?, source)?;
        // SAFETY: nothing but the weight has its memory.
        Ok(unsafe { weight.assume_constant() })
    }
}

impl Weight {
    /// [`Device::upload_weight`] into memory that you have: `tensor`, of which `bytes` are the values in
    /// ggml's order. It must have no gaps, and be aligned to 16 bytes.
    ///
    /// From then on the tensor holds them in a private order, and only [`to_bytes`](Self::to_bytes) can
    /// read them. Since ops can still write there, each matmul waits for the one before it to end: see
    /// [`assume_constant`](Self::assume_constant).
    pub fn upload_to(tensor: Tensor, bytes: &[u8]) -> Result<Self> {
        tensor.check_size(bytes.len())?;
        Self::upload(tensor, TensorView::new("", DType::I8, &[bytes.len()], bytes)?)
    }

    /// Only the bytes of `source` count, and there must be as many as `tensor` takes.
    fn upload(tensor: Tensor, source: TensorView<'_>) -> Result<Self> {
        check_repackable(&tensor)?;
        let region = tensor.layout().region;
        for (start, chunk) in (0..).step_by(STAGING_BYTES).zip(source.read_chunks(STAGING_BYTES)) {
            let chunk = chunk?;
            tensor.device().queue().write(&region.part(start, chunk.len()), &chunk)?;
        }
        Self::repack(tensor)
    }

    /// [`upload_to`](Self::upload_to) for a tensor that has the bytes already. It repacks them in place,
    /// and waits for that.
    pub fn repack(tensor: Tensor) -> Result<Self> {
        let weight = Self::repacked(tensor, false)?;
        let [tiled, _] = weight.parts(weight.device())?;
        let exceeds_f16 = repack::in_place(weight.device(), &tiled)?;
        Self::repacked(weight.tensor, exceeds_f16)
    }

    /// The weight that [`repack`](Self::repack) has left in `tensor`, given what that one said about
    /// [`exceeds_f16`](Self::exceeds_f16). This is for memory that several devices of one GPU borrow.
    ///
    /// The order is private, and can change with any version: such bytes must not be kept in a file.
    pub fn repacked(tensor: Tensor, exceeds_f16: bool) -> Result<Self> {
        check_repackable(&tensor)?;
        let mut weight = Self::raw(tensor)?;
        let has_row_groups = if weight.is_batch() {
            weight.rows() > 0 && weight.rows().is_multiple_of(ROWS)
        } else {
            weight.rows() >= ROWS
        };
        let pays = repack::pays(weight.tensor.dtype(), weight.columns());
        if has_row_groups && pays && !weight.device().is_reference() {
            weight.storage = Storage::Ggml(Layout::Tiled { exceeds_f16, is_constant: false });
        }
        Ok(weight)
    }

    /// Lets a matmul start to read this weight while the op before it still runs, which saves up to a
    /// few microseconds each time. Weights from [`Device::upload_weight`] always allow that.
    ///
    /// # Safety
    ///
    /// No op may write to its memory for as long as it, or a graph that was captured with it, is used.
    #[must_use]
    pub unsafe fn assume_constant(mut self) -> Self {
        if let Storage::Ggml(Layout::Tiled { is_constant, .. }) = &mut self.storage {
            *is_constant = true;
        }
        self
    }

    /// Uses a matrix or a batch that is on the device already, in place and in ggml's own order.
    ///
    /// Later writes to the tensor change the weight. It is somewhat slower than what [`Device::upload_weight`]
    /// makes: for many tokens, each matmul repacks it anew.
    pub fn raw(tensor: Tensor) -> Result<Self> {
        check_matrices(tensor.dtype(), tensor.shape())?;
        Ok(Self { shape: tensor.shape().into(), tensor, storage: Storage::Ggml(Layout::Raw) })
    }

    /// This matrix and `next` as one, which gives both their outputs in a single launch. There is none
    /// unless they are views of one tensor, with the rows of `next` right behind its own and in the same order.
    pub fn followed_by(&self, next: &Self) -> Option<Self> {
        let (&Storage::Ggml(first), &Storage::Ggml(second)) = (&self.storage, &next.storage) else {
            return None;
        };
        let has_whole_groups = !self.is_tiled() || self.rows().is_multiple_of(ROWS);
        let layout = first.joined(second).filter(|_| has_whole_groups)?;
        let tensor = self.tensor.followed_by(&next.tensor)?;
        Some(Self { shape: tensor.shape().into(), tensor, storage: Storage::Ggml(layout) })
    }

    /// Whether repacking found scales that allow values outside the range of an f16. Tensor cores can't
    /// hold those, so their rows are multiplied far more slowly. No real model has any.
    pub fn exceeds_f16(&self) -> bool {
        matches!(self.layout(), Layout::Tiled { exceeds_f16: true, .. })
    }

    /// What it is made of.
    pub fn format(&self) -> WeightFormat {
        match self.storage {
            Storage::Ggml(_) => self.tensor.dtype().into(),
            Storage::Marlin(_) | Storage::Dequantized => WeightFormat::Marlin,
        }
    }

    /// Where it lives.
    pub fn device(&self) -> &Device {
        self.tensor.device()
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
            let [tiled, _] = self.parts(self.device())?;
            untile::in_place(dtype, tiled.stride, &mut bytes[..tiled.region.len()]);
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

    /// That of all its rows, or of all but the last few.
    pub(crate) fn layout(&self) -> Layout {
        match &self.storage {
            Storage::Ggml(layout) => *layout,
            Storage::Marlin(resident) => resident.layout,
            Storage::Dequantized => Layout::Raw,
        }
    }

    /// Whether one launch can multiply both.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (self.format(), self.shape(), self.layout())
            == (other.format(), other.shape(), other.layout())
    }

    pub(crate) fn is_tiled(&self) -> bool {
        self.layout() != Layout::Raw
    }

    pub(crate) fn is_batch(&self) -> bool {
        self.shape.iter().rev().skip(2).any(|&extent| extent != 1)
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

    /// The parts of the matrix at `index` in the batch that are in one layout, each with the number of its first row.
    pub(crate) fn residents(&self, index: [usize; 2]) -> Vec<(usize, Resident)> {
        if let Storage::Marlin(resident) = &self.storage {
            return vec![(0, resident.clone())];
        }
        let [tiled, raw] = self.split(&self.tensor.layout().matrix(index));
        vec![
            (tiled.count, Resident::ggml(raw, Layout::Raw)),
            (0, Resident::ggml(tiled, self.layout())),
        ]
    }

    fn split(&self, rows: &Rows) -> [Rows; 2] {
        let raw_rows = if self.is_tiled() { self.rows() % ROWS } else { rows.count };
        let tiled_rows = rows.count - raw_rows;
        [rows.some_rows(0, tiled_rows), rows.some_rows(tiled_rows, raw_rows)]
    }
}

fn check_repackable(tensor: &Tensor) -> Result<()> {
    check_matrices(tensor.dtype(), tensor.shape())?;
    let layout = tensor.layout();
    let is_aligned = layout.region.address().is_multiple_of(Region::ALIGNMENT as u64);
    let is_usable = layout.is_empty() || layout.is_packed() && is_aligned;
    ensure!(is_usable, Shape, "a weight's memory must have no gaps, and be aligned to 16 bytes");
    Ok(())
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
        let (format, shape, device) = (self.format(), self.shape(), self.device().info().spec);
        write!(
            f,
            "Weight({format} {shape:?} on {device}, {})",
            if self.is_tiled() { "repacked" } else { "raw" }
        )
    }
}
