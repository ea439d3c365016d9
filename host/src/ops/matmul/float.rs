//! The launches of the `float` kernel.

use bytemuck::Zeroable;
use compat::DType;
use kernels::formats::Matrix;
use kernels::formats::fragments::Encoding;
use kernels::formats::layout::{Raw, Tiled};
use kernels::matmul::float::warp_per_row::{Batch, THREADS, TOKENS, float};
use kernels::number_formats;
use simt::{LaunchConfig, warp};

use super::call::WholeBatch;
use super::operands::Operands;
use crate::Result;
use crate::device::Plan;
use crate::formats::dispatch;
use crate::ops::blocks_for;
use crate::weight::Resident;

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
    let warps = first.x.count.div_ceil(TOKENS as usize) * first.w.rows;
    let grid = (blocks_for(warps, THREADS / warp::SIZE)?, batch.counts[0], batch.counts[1]);
    let config = LaunchConfig::new(grid, THREADS).overlapping();
    let [all_x, all_w, all_y] = &batch.regions;
    let x = Matrix { start: all_x.global(), ..first.x.matrix() };
    let w = Resident { region: all_w.clone(), ..first.w.clone() };
    let mut y = first.y.epilogue();
    y.y.start = all_y.global_mut();
    // SAFETY: the operands and the batches describe the matrices, which are of the kernel's types.
    let launched = unsafe {
        number_formats!(dispatch!(w.dtype(), T => if w.is_tiled() {
            plan.launch(float::<T, Tiled>(), config, (x, w.weights(), y, batch.batches));
        } else {
            plan.launch(float::<T, Raw>(), config, (x, w.weights(), y, batch.batches));
        }))
    };
    launched.expect("the op has checked the types");
    Ok(())
}
