//! Judging a matmul, output by output.

use anyhow::{Result, ensure};
use qgemm::gguf::TensorView;
use qgemm::reference::{self, Accuracy};
use qgemm::{DType, Device, MatmulKernel, MatmulOptions, Tensor, Weight, WeightFormat};
use workload::{MATMUL_NMSE, real_weights};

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
    matches!(kernel, Some(MatmulKernel::GemvMma | MatmulKernel::GemmMma | MatmulKernel::GemmWgmma))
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

/// The right product, and how far from it each output may be.
pub struct Oracle {
    expected: Vec<f32>,
    /// What each output's rounding errors are proportional to.
    magnitudes: Vec<f64>,
    /// The standard deviation of each output's error, if activations are rounded to 8 bits.
    deviations: Vec<f64>,
}

impl Oracle {
    /// For `tokens` rows of `x`, which is what the activations hold.
    pub fn new(x: &[f32], tokens: usize, w: &Matrix) -> Result<Self> {
        let [n, k] = w.shape;
        let expected = reference::matmul(x, w.dtype, &w.bytes, [tokens, n, k])?;
        let weights = reference::dequantize(w.dtype, &w.bytes)?;
        // The largest magnitude, the sum of magnitudes and the sum of squares of each 32 values.
        let summarize = |row: &[f32]| -> Vec<[f64; 3]> {
            let add = |[most, sum, squares]: [f64; 3], value: f64| {
                [most.max(value), sum + value, squares + value * value]
            };
            row.chunks(32)
                .map(|block| block.iter().map(|value| f64::from(value.abs())).fold([0.0; 3], add))
                .collect()
        };
        let rows: Vec<_> = (0..n).map(|row| summarize(&weights[row * k..][..k])).collect();
        let (mut magnitudes, mut deviations) = (Vec::new(), Vec::new());
        for token in (0..tokens).map(|token| summarize(&x[token * k..][..k])) {
            for row in &rows {
                let blocks = || token.iter().zip(row);
                magnitudes.push(blocks().map(|([_, x_sum, _], [w_most, ..])| x_sum * w_most).sum());
                // Rounding to a step of `most / 127` is a uniform error, whose variance is step² / 12.
                let variances = blocks().map(|([x_most, ..], [.., w_squares])| {
                    (x_most / 127.0).powi(2) / 12.0 * w_squares
                });
                deviations.push(variances.sum::<f64>().sqrt());
            }
        }
        Ok(Self { expected, magnitudes, deviations })
    }

    /// Checks what `kernel`, or else the library's choice, made of `x` and `w`.
    pub fn check(
        &self,
        y: &[f32],
        x: &Tensor,
        w: &Weight,
        kernel: Option<MatmulKernel>,
    ) -> Result<()> {
        /// With fewer outputs, an NMSE is too noisy to mean anything.
        const ENOUGH_OUTPUTS: usize = 100;
        let tokens = x.shape().iter().rev().skip(1).product();
        let kernel = kernel.or(x.device().matmul_kernel(x.dtype(), tokens, w));
        let on_tensor_cores = uses_tensor_cores(&kernel);
        // The plain kernel works with Q8_1's f16 fields, and tensor cores in 16 bits. So does Marlin's
        // format, which may also round its scales. All else is in f32.
        let rounding = match (on_tensor_cores, w.format()) {
            (true, WeightFormat::Ggml(DType::BF16)) => 2_f64.powi(-8),
            (_, WeightFormat::Marlin) if kernel.is_some() => 3.0 * 2_f64.powi(-11),
            _ if on_tensor_cores || kernel == Some(MatmulKernel::Plain) => 2_f64.powi(-10),
            _ => 1e-6,
        };
        // Rows past the last whole group go through dp4a in any case.
        let uses_dp4a = matches!(w.format(), WeightFormat::Ggml(dtype) if dtype.is_quantized())
            && !(on_tensor_cores && w.rows().is_multiple_of(16));
        let allowed_deviations = if uses_dp4a && x.dtype() != DType::Q8_1 { 6.0 } else { 0.0 };
        let nmse = Accuracy::of(y, &self.expected)?.nmse;
        for (i, (&found, &expected)) in y.iter().zip(&self.expected).enumerate() {
            let bound = rounding * self.magnitudes[i] + allowed_deviations * self.deviations[i];
            let error = (f64::from(found) - f64::from(expected)).abs();
            ensure!(error <= bound, "output {i} is {found}, not {expected} ± {bound:.2e}");
        }
        ensure!(nmse < MATMUL_NMSE || y.len() < ENOUGH_OUTPUTS, "the NMSE is {nmse:.2e}");
        Ok(())
    }
}
