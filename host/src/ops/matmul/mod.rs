//! `y = x · wᵀ`.

mod choice;
mod kernel;
mod launch;

use bytemuck::cast_slice;
use compat::DType;
pub use kernel::MatmulKernel;
use simt::sim;

use super::{check_apart, quant};
use crate::device::Queue;
use crate::error::ensure;
use crate::formats::require;
use crate::tensor::Rows;
use crate::{Device, Result, Tensor, Weight, reference};

/// Kernels count rows, tokens and columns in 32 bits, with room for a tile to hang over the edge.
const MAX_EXTENT: usize = i32::MAX as usize;

/// How [`Device::matmul_with`] departs from [`Device::matmul`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct MatmulOptions {
    kernel: Option<MatmulKernel>,
}

impl MatmulOptions {
    /// Runs `kernel` rather than the one that would be chosen.
    pub fn kernel(self, kernel: MatmulKernel) -> Self {
        Self { kernel: Some(kernel) }
    }
}

impl Device {
    /// `y[…, N] = x[…, K] · w[N, K]ᵀ`, with the fastest kernel for the format, the shape and the card.
    ///
    /// `x` holds f32s or Q8_1 blocks, and `y` f32s. For quantized weights, kernels quantize f32s to
    /// 8 bits as llama.cpp does, which gives a normalized mean squared error of about 3e-5. The same
    /// call gives the same bits each time.
    pub fn matmul(&self, x: &Tensor, w: &Weight, y: &mut Tensor) -> Result<()> {
        self.matmul_with(x, w, y, &MatmulOptions::default())
    }

    /// [`matmul`](Self::matmul), with options.
    pub fn matmul_with(
        &self,
        x: &Tensor,
        w: &Weight,
        y: &mut Tensor,
        options: &MatmulOptions,
    ) -> Result<()> {
        require("multiply activations in", x.dtype(), &[DType::F32, DType::Q8_1])?;
        require("write a product as", y.dtype(), &[DType::F32])?;
        check_shapes(x.shape(), [w.rows(), w.columns()], y.shape())?;
        let (x, [tiled, raw], y) = (x.rows(self, "x")?, w.parts(self)?, y.rows(self, "y")?);
        let largest = x.count.max(w.rows()).max(w.columns());
        ensure!(
            largest <= MAX_EXTENT,
            Shape,
            "M, N and K can be at most {MAX_EXTENT}, but one is {largest}"
        );
        check_apart(&y, &x, "x")?;
        check_apart(&y, &raw, "the weight")?;

        let Some(kernel) = self.checked_kernel(options, x.count, w)? else {
            return self.submit(move |queue| multiply_on_cpu(queue, &x, &raw, &y));
        };
        if y.is_empty() {
            return Ok(());
        }
        let converted = kernel.needed_activations().filter(|&dtype| dtype != x.dtype);
        let converted =
            converted.map(|dtype| self.scratch_rows(dtype, x.count, x.columns)).transpose()?;
        let multiprocessors = self.multiprocessors();
        self.submit(move |queue| {
            if let Some(converted) = &converted {
                quant::convert(queue, &x, converted)?;
            }
            let x = converted.as_ref().unwrap_or(&x);
            for (w, is_tiled, first_row) in [(&tiled, true, 0), (&raw, false, tiled.count)] {
                let y = &y.some_columns(first_row, w.count);
                launch::Operands { x, w, is_tiled, y }.multiply(queue, kernel, multiprocessors)?;
            }
            Ok(())
        })
    }

    /// The kernel that [`matmul`](Self::matmul) runs for this many `tokens`; none on the `cpu` device.
    pub fn matmul_kernel(&self, tokens: usize, w: &Weight) -> Option<MatmulKernel> {
        (!self.is_reference())
            .then(|| choice::kernel(w.dtype(), tokens, w.rows(), self.multiprocessors()))
    }

    fn checked_kernel(
        &self,
        options: &MatmulOptions,
        tokens: usize,
        w: &Weight,
    ) -> Result<Option<MatmulKernel>> {
        let Some(named) = options.kernel else { return Ok(self.matmul_kernel(tokens, w)) };
        ensure!(
            !self.is_reference(),
            Unsupported,
            "the cpu device runs no kernels; use sim or gpu for `{named}`"
        );
        ensure!(
            named.supports(w.dtype()),
            Unsupported,
            "kernel `{named}` doesn't take {} weights",
            w.dtype()
        );
        Ok(Some(named))
    }

    fn scratch_rows(&self, dtype: DType, count: usize, columns: usize) -> Result<Rows> {
        let bytes = count * (columns / dtype.block_values() * dtype.block_bytes());
        Ok(Rows::packed(self.scratch(bytes)?, dtype, count, columns))
    }
}

fn check_shapes(x: &[usize], w @ [n, k]: [usize; 2], y: &[usize]) -> Result<()> {
    ensure!(
        x.last() == Some(&k),
        Shape,
        "x has shape {x:?}, but a weight of shape {w:?} needs rows of {k} values"
    );
    let tokens = &x[..x.len() - 1];
    let fits = y.split_last() == Some((&n, tokens));
    ensure!(
        fits,
        Shape,
        "y has shape {y:?}, but x {x:?} times a weight {w:?} gives {:?}",
        [tokens, &[n]].concat()
    );
    Ok(())
}

fn multiply_on_cpu(queue: &mut Queue, x: &Rows, w: &Rows, y: &Rows) -> Result<()> {
    queue.on_host([&x.region, &w.region], &y.region, |[x_bytes, w_bytes], y_bytes| {
        sim::on_workers(|| {
            let activations = reference::dequantize(x.dtype, &x.gather(x_bytes))?;
            let shape = [x.count, w.count, w.columns];
            y.scatter(
                cast_slice(&reference::matmul(&activations, w.dtype, &w.gather(w_bytes), shape)?),
                y_bytes,
            );
            Ok(())
        })
    })
}
