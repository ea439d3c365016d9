//! `y = x · wᵀ`.

mod call;
mod choice;
mod cpu;
mod deal;
mod dp4a;
mod float;
mod kernel;
mod ladder;
mod operands;
mod options;
mod product;
mod sgemm;
mod tensor_cores;

use std::mem;

use call::Call;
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
    /// `x` holds F32, F16, BF16 or Q8_1, and `y` any of the first three. The dp4a kernels round
    /// activations to 8 bits as llama.cpp does, which gives a normalized mean squared error of about
    /// 3e-5; tensor cores round both sides to 16 bits, which gives less. The same call gives the same
    /// bits each time.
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
        let kernel = options.kernel.or_else(|| self.matmul_kernel(x.dtype(), call.tokens(), w));
        let is_one_launch = kernel == Some(MatmulKernel::Float) && !w.is_tiled();
        let whole_batch = call.whole_batch().filter(|_| is_one_launch);

        let mut plan = Plan::new(self);
        call.keep_in(&mut plan);
        for (number, (x, index, y)) in (1_usize..).zip(call.products()) {
            for (first_row, w) in w.pieces(index).into_iter().filter(|(_, w)| w.rows > 0) {
                let y = y.map(|rows| rows.some_columns(first_row, w.rows));
                let operands = Operands { x: x.clone(), w, y };
                if let Some(batch) = &whole_batch {
                    float::plan_batch(&mut plan, &operands, batch)?;
                    return plan.submit();
                }
                match kernel {
                    Some(kernel) => product::plan(&mut plan, kernel, operands)?,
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
        let can_run = |kernel| self.limit_on(kernel, w).is_none();
        (!self.is_reference())
            .then(|| choice::kernel(x, tokens, w, self.multiprocessors(), can_run))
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
            Some(found) if found < kernel.tier() => {
                Some(Limit::Tier { found, needed: kernel.tier() })
            }
            _ if w.format() == WeightFormat::Marlin
                && kernel.reads_plain_marlin() == w.is_tiled() =>
            {
                Some(Limit::Weight("it reads another layout, which `upload_marlin_for` makes"))
            }
            _ if kernel.decodes_for_tensor_cores() => {
                w.why_not_on_tensor_cores().map(Limit::Weight)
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
    #[error("can't take this weight: {0}")]
    Weight(&'static str),
}
