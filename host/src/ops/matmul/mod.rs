//! `y = x · wᵀ`.

mod choice;
mod kernel;
mod launch;
mod sgemm;
mod tensor_cores;

use bytemuck::cast_slice;
use compat::DType;
pub use kernel::MatmulKernel;
use launch::{Job, Operands};
use simt::{Tier, sim};

use super::check_apart;
use crate::device::Queue;
use crate::error::ensure;
use crate::formats::require;
use crate::tensor::Rows;
use crate::{Device, Error, Result, Tensor, Weight, reference};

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
    /// `x` holds f32s or Q8_1 blocks, and `y` f32s. The dp4a kernels round activations to 8 bits as
    /// llama.cpp does, which gives a normalized mean squared error of about 3e-5; tensor cores round
    /// both sides to 16 bits, which gives less. The same call gives the same bits each time.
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

        if let Some(named) = options.kernel
            && let Some(limit) = self.limit_on(named, w)
        {
            return Err(Error::Unsupported(format!("kernel `{named}` {limit}")));
        }
        let Some(kernel) = options.kernel.or_else(|| self.matmul_kernel(x.count, w)) else {
            return self.submit(move |queue| multiply_on_cpu(queue, &x, &raw, &y));
        };

        // Rows that make no whole group are never tiled, which tensor cores need.
        let for_raw_rows = if kernel.uses_tensor_cores() {
            choice::without_tensor_cores(w.dtype(), x.count, raw.count, self.multiprocessors())
        } else {
            kernel
        };
        let job = |kernel, w: Rows, is_tiled, first_row| {
            Job::new(
                self,
                kernel,
                Operands { x: x.clone(), y: y.some_columns(first_row, w.count), w, is_tiled },
            )
        };
        let jobs = [job(for_raw_rows, raw, false, tiled.count)?, job(kernel, tiled, true, 0)?];
        self.submit(move |queue| jobs.iter().flatten().try_for_each(|job| job.launch(queue)))
    }

    /// The kernel that [`matmul`](Self::matmul) runs for this many `tokens`; none on the `cpu` device.
    pub fn matmul_kernel(&self, tokens: usize, w: &Weight) -> Option<MatmulKernel> {
        let can_run = |kernel| self.limit_on(kernel, w).is_none();
        (!self.is_reference()).then(|| choice::kernel(w, tokens, self.multiprocessors(), can_run))
    }

    /// The kernels that can be [named](MatmulOptions::kernel) for `w` on this device.
    pub fn matmul_kernels(&self, w: &Weight) -> Vec<MatmulKernel> {
        MatmulKernel::ALL
            .iter()
            .copied()
            .filter(|&kernel| self.limit_on(kernel, w).is_none())
            .collect()
    }

    fn limit_on(&self, kernel: MatmulKernel, w: &Weight) -> Option<Limit> {
        match self.info().tier {
            None => Some(Limit::NoKernels),
            _ if !kernel.supports(w.dtype()) => Some(Limit::Type(w.dtype())),
            Some(found) if found < kernel.tier() => {
                Some(Limit::Tier { found, needed: kernel.tier() })
            }
            _ if kernel.uses_tensor_cores() => w.why_not_on_tensor_cores().map(Limit::Weight),
            _ => None,
        }
    }
}

/// What keeps a kernel from multiplying a weight. It prints as the rest of a sentence about the kernel.
#[derive(Debug, thiserror::Error)]
enum Limit {
    #[error("can't run: the cpu device runs no kernels; use sim or gpu")]
    NoKernels,
    #[error("doesn't take {0} weights")]
    Type(DType),
    #[error("needs {needed}, but the device is {found}")]
    Tier { found: Tier, needed: Tier },
    #[error("can't take this weight: {0}")]
    Weight(&'static str),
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
