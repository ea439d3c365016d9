//! Judging a matmul, output by output.

use anyhow::{Result, ensure};
use qgemm::gguf::TensorView;
use qgemm::reference;
use qgemm::{DType, Device, MatmulKernel, MatmulOptions, Tensor, Weight};
use workload::{Judge, Precision, real_weights};

/// A tensor of 0xFF bytes, which are NaNs, so that an output that was never written can't pass.
pub fn poisoned(device: &Device, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let mut tensor = device.zeros(dtype, shape)?;
    tensor.fill_bytes(0xFF)?;
    Ok(tensor)
}

/// The kernels that can multiply `w` on `device`, after `None` for the library's own choice.
pub fn kernels(device: &Device, w: &Weight) -> Vec<Option<MatmulKernel>> {
    [None].into_iter().chain(device.matmul_kernels(w).into_iter().map(Some)).collect()
}

pub fn uses_tensor_cores(kernel: &Option<MatmulKernel>) -> bool {
    is_tensor_gemm(kernel)
        || matches!(kernel, Some(MatmulKernel::GemvDirect | MatmulKernel::GemvMma))
}

pub fn is_tensor_gemm(kernel: &Option<MatmulKernel>) -> bool {
    matches!(kernel, Some(MatmulKernel::GemmMma | MatmulKernel::GemmWgmma))
}

/// Another stream of the same kind, for a case whose ops leave an error. Cases share their device, so any
/// other that waited for it could be the one to get that.
pub fn private(device: &Device) -> Result<Device> {
    let (spec, tier) = (device.info().spec, device.info().tier);
    Ok(tier.map_or_else(|| Device::open(spec), |tier| Device::open_with_tier(spec, tier))?)
}

pub fn options(kernel: Option<MatmulKernel>) -> MatmulOptions {
    kernel.map_or_else(MatmulOptions::default, |kernel| MatmulOptions::default().kernel(kernel))
}

/// `x · wᵀ`, into a poisoned output.
pub fn multiply(x: &Tensor, w: &Weight, kernel: Option<MatmulKernel>) -> Result<Vec<f32>> {
    let shape = [&x.shape()[..x.shape().len() - 1], &[w.rows()]].concat();
    let mut y = poisoned(x.device(), DType::F32, &shape)?;
    x.device().matmul_with(x, w, &mut y, &options(kernel))?;
    Ok(y.to_vec()?)
}

/// A weight matrix on the host.
pub struct Matrix {
    pub dtype: DType,
    pub shape: [usize; 2],
    pub bytes: Vec<u8>,
}

impl Matrix {
    pub fn real(dtype: DType, shape: [usize; 2], seed: u64) -> Result<Self> {
        Ok(Self { dtype, shape, bytes: real_weights(dtype, shape, seed)? })
    }

    pub fn view(&self) -> Result<TensorView<'_>> {
        Ok(TensorView::new("w", self.dtype, &self.shape, &self.bytes)?)
    }

    /// Repacked, and raw.
    pub fn upload(&self, device: &Device) -> Result<[Weight; 2]> {
        Ok([device.upload_weight(self.view()?)?, Weight::raw(device.upload_tensor(self.view()?)?)?])
    }
}

/// Multiplies `values` with `w`, the device's copy of `matrix`, and checks the result.
pub fn check_product(
    device: &Device,
    values: &[f32],
    matrix: &Matrix,
    w: &Weight,
    kernel: Option<MatmulKernel>,
) -> Result<()> {
    let tokens = values.len() / w.columns();
    let x = device.upload(values, &[tokens, w.columns()])?;
    Oracle::new(values, tokens, matrix)?.check(&multiply(&x, w, kernel)?, &x, w, kernel)
}

/// The right product of some activations, to hold results against.
pub struct Oracle {
    x: Vec<f32>,
    expected: Vec<f32>,
    judge: Judge,
}

impl Oracle {
    /// For `tokens` rows of `x`, which is what the activations hold.
    pub fn new(x: &[f32], tokens: usize, w: &Matrix) -> Result<Self> {
        let [n, k] = w.shape;
        let expected = reference::matmul(x, w.dtype, &w.bytes, [tokens, n, k])?;
        Ok(Self { x: x.to_vec(), expected, judge: Judge::new(w.view()?)? })
    }

    /// Checks what `kernel`, or else the library's choice, made of `x` and `w`.
    pub fn check(
        &self,
        y: &[f32],
        x: &Tensor,
        w: &Weight,
        kernel: Option<MatmulKernel>,
    ) -> Result<()> {
        self.check_to(y, precision(x, w, kernel))
    }

    pub fn check_to(&self, y: &[f32], precision: Precision) -> Result<()> {
        let verdict = self.judge.verdict(&self.x, y, &self.expected, precision)?;
        ensure!(verdict.passes(), "{verdict}");
        Ok(())
    }
}

/// That of `x · wᵀ` in f32s.
pub fn precision(x: &Tensor, w: &Weight, kernel: Option<MatmulKernel>) -> Precision {
    let tokens = x.shape().iter().rev().skip(1).product();
    Precision::of(kernel, [x.dtype(), DType::F32], tokens, w)
}
