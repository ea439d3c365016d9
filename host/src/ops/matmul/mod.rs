//! `y = x · wᵀ`.

mod blocks;
mod call;
mod choice;
mod cpu;
mod experts;
mod float;
mod fused;
mod gemv_grid;
mod kernel;
mod ladder;
mod operands;
mod options;
mod product;
mod sgemm;
mod split_k;
mod staging;
mod tensor_cores;
mod tile_choice;

use std::mem;

use call::Call;
use choice::Problem;
pub use experts::ExpertOptions;
pub use kernel::MatmulKernel;
use operands::Operands;
pub use options::MatmulOptions;
use simt::Tier;

use crate::device::Plan;
use crate::{DType, Device, Error, Result, Tensor, Weight, WeightFormat};

const PRODUCTS_IN_A_PLAN: usize = 256;

impl Device {
    /// `y[…, N] = x[…, K] · w[N, K]ᵀ`, with the fastest kernel for the format, the shape and the card.
    ///
    /// `x` holds F32, F16, BF16 or Q8_1, and `y` any of the first three. Whichever kernel is chosen keeps 16
    /// bits of each activation, which gives a normalized mean squared error under 1e-6 (1e-5 with BF16
    /// weights). The same call gives the same bits each time.
    ///
    /// A batch of weights `[A₁, A₂, N, K]` meets `x[B₁, B₂, M, K]` as in ggml: each `A` divides its `B`,
    /// and matrix `i` of `x` is multiplied with matrix `i / (B / A)` of `w`.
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
        let call = Call::new(self, x, w, y, options)?;
        if let Some(named) = options.kernel
            && let Some(limit) = self.limit_on(named, w)
        {
            return Err(Error::Unsupported(format!("kernel `{named}` {limit}")));
        }
        if call.is_empty() {
            return Ok(());
        }
        let whole = self.problem(x.dtype(), call.tokens(), w);
        let kernel_for = |problem: Option<Problem>| options.kernel.or(problem.map(Problem::kernel));
        let is_one_launch = kernel_for(whole) == Some(MatmulKernel::Float) && !w.is_tiled();
        let whole_batch = call.whole_batch().filter(|_| is_one_launch);

        let mut plan = Plan::new(self);
        call.keep_in(&mut plan);
        for (number, (x, index, y)) in (1_usize..).zip(call.products()) {
            for (first_row, w) in w.residents(index).into_iter().filter(|(_, w)| w.rows > 0) {
                let y = y.map(|rows| rows.some_columns(first_row, w.rows));
                // The rows after a weight's last whole row group have a layout, and so a kernel, of their own.
                let part = whole.map(|whole| Problem { layout: w.layout, rows: w.rows, ..whole });
                let operands = Operands { x: x.clone(), w, y, fused: call.fused.clone() };
                if let Some(batch) = &whole_batch {
                    float::plan_batch(&mut plan, &operands, batch)?;
                    return plan.submit();
                }
                match kernel_for(part) {
                    Some(kernel) => plan.scope(|plan| product::plan(plan, kernel, operands))?,
                    None => plan.push(move |queue| cpu::multiply(queue, &operands)),
                }
            }
            // A plan of a whole batch of small matrices could be far larger than they are.
            if number.is_multiple_of(PRODUCTS_IN_A_PLAN) {
                mem::replace(&mut plan, Plan::new(self)).submit()?;
                call.keep_in(&mut plan);
            }
        }
        plan.submit()
    }

    /// The kernel that [`matmul`](Self::matmul) runs for this many `tokens` of type `x`; none on the `cpu`
    /// device.
    pub fn matmul_kernel(&self, x: DType, tokens: usize, w: &Weight) -> Option<MatmulKernel> {
        self.problem(x, tokens, w).map(Problem::kernel)
    }

    fn problem(&self, x: DType, tokens: usize, w: &Weight) -> Option<Problem> {
        Some(Problem {
            x,
            tokens,
            format: w.format(),
            layout: w.layout(),
            rows: w.rows(),
            columns: w.columns(),
            is_batched: w.is_batch(),
            tier: self.info().tier?,
            multiprocessors: self.multiprocessors(),
        })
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
            _ if !kernel.supports(w.format()) => Some(Limit::Format(w.format())),
            Some(found) if found < kernel.tier_for(w.format()) => {
                Some(Limit::Tier { found, needed: kernel.tier_for(w.format()) })
            }
            _ if w.format() == WeightFormat::Marlin
                && kernel.reads_plain_marlin() == w.is_tiled() =>
            {
                Some(Limit::Layout)
            }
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
    Format(WeightFormat),
    #[error("needs {needed}, but the device is {found}")]
    Tier { found: Tier, needed: Tier },
    #[error("can't take this weight: it reads another layout, which `upload_marlin_for` makes")]
    Layout,
}
