//! `softmax(scale · q·Kᵀ + mask) · V`.

/// The instance of a kernel, with any source, for heads of `size`, which must be on the list.
macro_rules! instance {
    ($kernel:ident, $size:expr, [$($listed:literal),*]) => {
        instance!(@among $size, $($listed => $kernel::<$listed>()),*)
    };
    ($kernel:ident::<$source:ty>, $size:expr, [$($listed:literal),*]) => {
        instance!(@among $size, $($listed => $kernel::<$source, $listed>()),*)
    };
    (@among $size:expr, $($listed:literal => $instance:expr),*) => {
        match $size {
            $($listed => $instance,)*
            _ => unreachable!("the op has checked the size"),
        }
    };
}

mod choice;
mod kernel;
mod launch;
pub(crate) mod new_tokens;
mod operands;
mod options;
mod panels;
mod pingpong;
mod split;

pub use kernel::AttentionKernel;
use new_tokens::NewTokens;
pub use options::AttentionOptions;
use simt::sim;

use crate::device::{Queue, Region, report_bad_index};
use crate::reference::attention::Operands;
use crate::{Device, Error, Result, Tensor, reference};

impl Device {
    /// `softmax(q·kᵀ / √size) · v` for each head, with the shapes of ggml's `flash_attn_ext`:
    ///
    /// | Tensor | Shape | Type |
    /// |---|---|---|
    /// | `q` | `[batches, heads, tokens, size]` | F32 or F16 |
    /// | `k` | `[kv_batches, kv_heads, keys, size]` | Any of [`CACHE_TYPES`](crate::CACHE_TYPES) |
    /// | `v` | `[kv_batches, kv_heads, keys, value_size]` | Any of those |
    /// | `out` | `[batches, tokens, heads, value_size]` | F32 or F16 |
    ///
    /// Leading dimensions of 1 may be left out, and any view whose rows are packed will do. Each head
    /// of `k` and `v` serves `heads / kv_heads` neighbouring heads of `q`, and batches likewise.
    ///
    /// A query that sees no key gives zeros, and what a key that it doesn't see holds, NaN included,
    /// has no effect on it. The same call gives the same bits each time.
    ///
    /// ```
    /// # use qgemm::{AttentionOptions, DType, Device, f16};
    /// # let device = Device::from_env()?;
    /// // One head, with two of the cache's three slots in use.
    /// let q = device.zeros(DType::F32, &[1, 1, 2])?;
    /// let k = device.zeros(DType::F16, &[1, 3, 2])?;
    /// let v = device.upload(&[1.0, 2.0, 3.0, 4.0, f32::NAN, 0.0].map(f16::from_f32), &[1, 3, 2])?;
    /// let options = AttentionOptions::default().positions(&device.upload(&[1_i32], &[1])?);
    ///
    /// let mut out = device.zeros(DType::F32, &[1, 1, 2])?;
    /// device.attention_with(&q, &k, &v, &mut out, &options)?;
    /// approx::assert_relative_eq!(out.to_vec::<f32>()?[..], [2.0, 3.0], max_relative = 1e-6);
    /// # Ok::<(), qgemm::Error>(())
    /// ```
    pub fn attention(&self, q: &Tensor, k: &Tensor, v: &Tensor, out: &mut Tensor) -> Result<()> {
        self.attention_with(q, k, v, out, &AttentionOptions::default())
    }

    /// [`attention`](Self::attention), with options such as a mask.
    pub fn attention_with(
        &self,
        q: &Tensor,
        k: &Tensor,
        v: &Tensor,
        out: &mut Tensor,
        options: &AttentionOptions,
    ) -> Result<()> {
        let operands = Operands::new(self, [q, k, v, out], options)?;
        let kernel = self.kernel_for(&operands, options.kernel)?;
        if operands.out.is_empty() {
            return Ok(());
        }
        let Some(kernel) = kernel else {
            let status = self.status()?;
            return self.submit(move |queue| attend_on_cpu(queue, &operands, &status));
        };
        launch::submit(self, kernel, &operands, None)
    }

    /// [`attention_with`](Self::attention_with), after all that is done to the `new` tokens. The `cpu` device only
    /// checks the arguments: with no launches to save, it does the steps one by one.
    pub(crate) fn attention_after(
        &self,
        new: &NewTokens,
        [q, k, v, out]: [&Tensor; 4],
        options: &AttentionOptions,
    ) -> Result<()> {
        let operands = Operands::new(self, [q, k, v, out], options)?;
        let new = new.check(self, &operands)?;
        if self.is_reference() {
            return self
                .submit(|_| Err(Error::Unsupported("the cpu device runs no kernels".into())));
        }
        launch::submit(self, AttentionKernel::SplitKv, &operands, Some(&new))
    }

    /// The kernel that [`attention_with`](Self::attention_with) runs for these arguments, or the error
    /// that it finds in them. There is none on the `cpu` device.
    pub fn attention_kernel(
        &self,
        q: &Tensor,
        k: &Tensor,
        v: &Tensor,
        out: &Tensor,
        options: &AttentionOptions,
    ) -> Result<Option<AttentionKernel>> {
        self.kernel_for(&Operands::new(self, [q, k, v, out], options)?, options.kernel)
    }

    fn kernel_for(
        &self,
        operands: &Operands,
        named: Option<AttentionKernel>,
    ) -> Result<Option<AttentionKernel>> {
        let limit_on = |kernel: AttentionKernel| kernel.limit(operands, self.info().tier);
        match named.map(|kernel| (kernel, limit_on(kernel))) {
            Some((kernel, Some(limit))) => {
                Err(Error::Unsupported(format!("kernel `{kernel}` {limit}")))
            }
            Some((kernel, None)) => Ok(Some(kernel)),
            None if self.is_reference() => Ok(None),
            None => {
                let can_run = |kernel| limit_on(kernel).is_none();
                Ok(Some(choice::kernel(operands, self.multiprocessors(), can_run)))
            }
        }
    }
}

fn attend_on_cpu(queue: &mut Queue, operands: &Operands, status: &Region) -> Result<()> {
    let nothing = operands.q.region.part(0, 0);
    let inputs = operands.inputs().map(|(input, _)| input.map_or(&nothing, |input| &input.region));
    let bad_index = queue.on_host(inputs, &operands.out.region, |inputs, out| {
        sim::on_workers(|| reference::attention(operands, inputs, out))
    })?;
    report_bad_index(queue, status, bad_index);
    Ok(())
}
