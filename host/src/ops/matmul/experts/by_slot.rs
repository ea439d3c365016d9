//! Few slots: each has thread blocks of its own, which read its expert's weights straight from memory.

use kernels::formats::layout::{GROUP_ROWS, Layout, Raw, Tiled};
use kernels::formats::{Float, Format, SUPER_BLOCK};
use kernels::matmul::dp4a::gemv::{EXPERT_WARPS, gemv_experts};
use kernels::matmul::float::warp_per_row::{THREADS, float_experts};
use kernels::matmul::gemv::shared_bytes_per_group;
use kernels::matmul::slot::Slots;
use kernels::{number_formats, weight_formats};
use simt::{LaunchConfig, warp};

use super::{Mixture, Operands};
use crate::Result;
use crate::device::Plan;
use crate::formats::dispatch;
use crate::ops::blocks_for;

pub fn plan(plan: &mut Plan<'_>, mixture: &Mixture) -> Result<()> {
    type Planner = fn(&mut Plan<'_>, &Mixture, &Operands) -> Result<()>;
    let w = &mixture.operands.w;
    // Without columns, the sums are zero whatever the format.
    let gemv = weight_formats!(dispatch!(w.dtype(), F => if w.is_tiled() { plan_gemv::<F, Tiled> as Planner } else { plan_gemv::<F, Raw> }))
        .filter(|_| w.columns > 0);
    if let Some(planner) = gemv.filter(|_| w.is_tiled()) {
        return planner(plan, mixture, &mixture.operands);
    }
    let float = number_formats!(
        dispatch!(w.dtype(), T => if w.is_tiled() { plan_float::<T, Tiled> as Planner } else { plan_float::<T, Raw> })
    );
    let planner = gemv.or(float).unwrap_or(plan_float::<f32, Raw>);
    mixture.one_by_one().try_for_each(|operands| planner(plan, mixture, &operands))
}

fn plan_gemv<F: Format, L: Layout>(
    plan: &mut Plan<'_>,
    mixture: &Mixture,
    operands: &Operands,
) -> Result<()> {
    /// Then the sums of all the blocks that share a multiprocessor fit in its shared memory.
    const MOST_GROUPS: u32 = 8;
    let [_, n, k] = operands.shape();
    let (groups, super_blocks) = (n.div_ceil(GROUP_ROWS), k.div_ceil(SUPER_BLOCK));
    let warps = super_blocks.div_ceil(super_blocks.div_ceil(EXPERT_WARPS));
    let at_once = plan.device.multiprocessors() * (2 * EXPERT_WARPS / warps);
    for (slots, count) in launches(mixture) {
        let own_groups = groups.div_ceil((at_once / count).max(1)).min(MOST_GROUPS);
        let shared_bytes =
            own_groups * operands.fused.matrices() * shared_bytes_per_group(warps, 1);
        let config = LaunchConfig::new((groups.div_ceil(own_groups), 1, count), warps * warp::SIZE)
            .shared_bytes(shared_bytes);
        let arguments = (
            operands.activations(),
            operands.w.weights(),
            operands.y.epilogue(),
            operands.fused.for_kernel().up,
            slots,
        );
        // SAFETY: the operands are of the kernel's types and aligned as it needs, it checks each id, and the launch has the shape
        // that it documents. It reads nothing before the previous kernel has ended.
        unsafe { plan.launch(gemv_experts::<F, L>(), config.overlapping(), arguments) };
    }
    Ok(())
}

fn plan_float<T: Float, L: Layout>(
    plan: &mut Plan<'_>,
    mixture: &Mixture,
    Operands { x, w, y, .. }: &Operands,
) -> Result<()> {
    for (slots, count) in launches(mixture) {
        let config =
            LaunchConfig::new((blocks_for(w.rows, THREADS / warp::SIZE)?, 1, count), THREADS)
                .overlapping();
        // SAFETY: as above.
        unsafe {
            plan.launch(
                float_experts::<T, L>(),
                config,
                (x.matrix(), w.weights(), y.epilogue(), slots),
            )
        };
    }
    Ok(())
}

/// The slots in parts that fit along the grid's z axis, each with its length.
fn launches(mixture: &Mixture) -> impl Iterator<Item = (Slots, u32)> {
    let (all, most) = (mixture.choices.slots() as u32, LaunchConfig::MAX_GRID.0[2]);
    (0..all).step_by(most as usize).map(move |first| {
        let slots = Slots {
            choices: mixture.choices.for_kernel(),
            first,
            expert_bytes: mixture.expert_bytes as u64,
        };
        (slots, most.min(all - first))
    })
}
