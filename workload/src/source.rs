//! A matrix in the host's memory, in either kind of format, for a measurement to multiply with.

use bytemuck::cast_slice;
use compat::DType;
use compat::gguf::TensorView;
use qgemm::marlin::{self, GroupSize};
use qgemm::{Device, MatmulKernel, Result, Tensor, Weight, reference};

/// Weights to upload, and to check products with.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    /// The matrix in one of ggml's types: for Marlin's format, its values as f32s.
    pub view: TensorView<'a>,
    /// The matrix, if it is in Marlin's format.
    pub marlin: Option<&'a marlin::Matrix>,
}

impl<'a> From<TensorView<'a>> for Source<'a> {
    fn from(view: TensorView<'a>) -> Self {
        Self { view, marlin: None }
    }
}

impl Source<'_> {
    /// N and K.
    pub fn shape(&self) -> [usize; 2] {
        [self.view.shape()[0], self.view.shape()[1]]
    }

    /// What results call its format.
    pub fn label(&self) -> String {
        self.marlin.map_or_else(|| self.view.dtype().name().to_lowercase(), |_| "w4g128".into())
    }

    /// Its size in a file. For Marlin's format that leaves out the zeros, which a device holds as well.
    pub fn bytes(&self) -> usize {
        let [rows, columns] = self.shape();
        self.marlin
            .map_or(self.view.data().len(), |_| rows * (columns / 2 + 2 * columns.div_ceil(128)))
    }

    /// The type of activations and outputs that it is measured with, which is the one its peers take.
    pub fn float_type(&self) -> DType {
        if self.marlin.is_some() { DType::F16 } else { DType::F32 }
    }

    /// Seeded Gaussian activations for `tokens`, which that type holds exactly.
    pub fn activations(&self, tokens: usize, seed: u64) -> Result<Vec<f32>> {
        let (values, dtype) = (crate::gaussian(tokens * self.shape()[1], seed)?, self.float_type());
        reference::dequantize(dtype, &reference::narrow(dtype, &values)?)
    }

    /// In the layout that `kernel` reads, or else the fastest.
    pub fn upload(&self, device: &Device, kernel: Option<MatmulKernel>) -> Result<Weight> {
        match (self.marlin, kernel) {
            (Some(matrix), Some(kernel)) => device.upload_marlin_for(matrix, kernel),
            (Some(matrix), None) => device.upload_marlin(matrix),
            (None, _) => device.upload_weight(self.view),
        }
    }

    /// The reference's product with whole tokens of `x`.
    pub fn multiply(&self, x: &[f32]) -> Result<Vec<f32>> {
        let [rows, columns] = self.shape();
        reference::matmul(
            x,
            self.view.dtype(),
            &self.view.read()?,
            [x.len() / columns.max(1), rows, columns],
        )
    }
}

/// A matrix in Marlin's usual format, with groups of 128 and f16 scales.
pub struct Marlin128 {
    matrix: marlin::Matrix,
    values: Vec<f32>,
}

impl Marlin128 {
    /// Quantizes `plain`, which must be a matrix.
    pub fn quantize(plain: TensorView<'_>) -> Result<Self> {
        let values = reference::dequantize(plain.dtype(), &plain.read()?)?;
        let matrix = marlin::Matrix::quantize(
            &values,
            Source::from(plain).shape(),
            GroupSize::G128,
            DType::F16,
        )?;
        Ok(Self { values: matrix.dequantize()?, matrix })
    }

    /// From [real weights](super::real_weights).
    pub fn real(shape: [usize; 2], seed: u64) -> Result<Self> {
        Self::quantize(TensorView::new(
            "w",
            DType::F16,
            &shape,
            &super::real_weights(DType::F16, shape, seed)?,
        )?)
    }

    /// The matrix.
    pub fn source(&self) -> Result<Source<'_>> {
        let shape = [self.matrix.rows(), self.matrix.columns()];
        Ok(Source {
            view: TensorView::new("w", DType::F32, &shape, cast_slice(&self.values))?,
            marlin: Some(&self.matrix),
        })
    }
}

/// A tensor of `values`, each rounded to the float `dtype`.
pub fn upload_as(device: &Device, dtype: DType, values: &[f32], shape: &[usize]) -> Result<Tensor> {
    device.upload_tensor(TensorView::new("x", dtype, shape, &reference::narrow(dtype, values)?)?)
}

/// The values of `tensor`.
pub fn download(tensor: &Tensor) -> Result<Vec<f32>> {
    reference::dequantize(tensor.dtype(), &tensor.to_bytes()?)
}

/// Room for the product of a matrix `x`, in its type. It is full of NaN, so that an output which a kernel
/// misses can't look right.
pub fn poisoned_output(x: &Tensor, rows: usize) -> Result<Tensor> {
    let mut y = x.device().zeros(x.dtype(), &[x.shape()[0], rows])?;
    y.fill_bytes(0xFF)?;
    Ok(y)
}
