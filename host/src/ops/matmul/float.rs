//! The launches of the `float` kernel.

use bytemuck::Zeroable;
use compat::DType;
use kernels::float_formats;
use kernels::formats::fragments::Encoding;
use kernels::formats::layout::{Raw, Tiled};
use kernels::matmul::float::warp_per_row::{Batch, THREADS, TOKENS, float};
use simt::{LaunchConfig, warp};

use super::call::WholeBatch;
use super::operands::Operands;
use crate::Result;
use crate::device::Plan;
use crate::formats::dispatch;
use crate::ops::blocks_for;

/// For one product.
pub fn plan(plan: &mut Plan<'_>, operands: &Operands) -> Result<()> {
    let regions =
        [&operands.x.region, &operands.w.region, &operands.y.rows.region].map(Clone::clone);
    let batches = [Batch { sharers: 1, ..Batch::zeroed() }; 2];
    plan_batch(plan, operands, &WholeBatch { counts: [1, 1], batches, regions })
}

/// For a product without columns, whose sums are zero whatever the formats.
pub fn plan_zeros(plan: &mut Plan<'_>, operands: &Operands) -> Result<()> {
    let mut operands = operands.clone();
    operands.w.encoding = Encoding::Ggml(DType::F32);
    self::plan(plan, &operands)
}

/// For all the products of `batch`, given the `first`.
pub fn plan_batch(plan: &mut Plan<'_>, first: &Operands, batch: &WholeBatch) -> Result<()> {
    let kernel = float_formats!(dispatch!(first.w.dtype(), T => {
        if first.w.is_tiled { float::<T, Tiled>() } else { float::<T, Raw>() }
    }));
    let warps = first.x.count.div_ceil(TOKENS as usize) * first.w.rows;
    let grid = (blocks_for(warps, THREADS / warp::SIZE)?, batch.counts[0], batch.counts[1]);
    let ([x, w, y], mut output) = (&batch.regions, first.y.for_kernel());
    output.y.start = y.global_mut();
    let arguments = (x.global(), w.global(), output, first.problem(), batch.batches);
    // SAFETY: the problem and the batches describe the matrices, which are of the kernel's types.
    unsafe {
        plan.launch(
            kernel.expect("the op has checked the types"),
            LaunchConfig::new(grid, THREADS),
            arguments,
        )
    };
    Ok(())
}
