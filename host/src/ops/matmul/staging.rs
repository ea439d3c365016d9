//! Tensor cores for weights that they can't read as they are: raw ones, those whose rows aren't whole chunks,
//! and those with values outside the range of an f16.
//!
//! Such weights are repacked into scratch memory a *panel* of rows at a time, each just before it is multiplied.

use kernels::formats::fragments::CHUNK;
use kernels::formats::layout::GROUP_ROWS;
use kernels::matmul::float::wide_range::{THREADS, wide_range};
use kernels::weight_formats;
use simt::LaunchConfig;

use super::operands::{Destination, Operands};
use crate::Result;
use crate::device::Plan;
use crate::formats::dispatch;
use crate::weight::{Layout, Resident, repack};

/// A panel is at most about this large, so that much of it is still in the L2 cache when it is multiplied.
const PANEL_BYTES: usize = 32 << 20;
/// The rows of the largest tile, which no panel but the last should cut.
const TILE_ROWS: usize = 256;
const ROWS: usize = GROUP_ROWS as usize;

/// The columns that tensor cores see of `w`.
pub fn padded_columns(w: &Resident) -> usize {
    w.columns.next_multiple_of(CHUNK as usize)
}

/// Has `multiply` plan the product with weights that suit tensor cores: at once, or panel by panel.
/// The activations must have [`padded_columns`].
pub fn for_each_panel(
    plan: &mut Plan<'_>,
    operands: &Operands,
    multiply: &dyn Fn(&mut Plan<'_>, &Operands) -> Result<()>,
) -> Result<()> {
    let Operands { w, y, .. } = operands;
    if w.layout.suits_tensor_cores(w.columns) {
        return multiply(plan, operands);
    }
    let (dtype, columns) = (w.dtype(), padded_columns(w));
    let stride = columns / dtype.block_values() * dtype.block_bytes();
    let panels = (w.rows * stride).div_ceil(PANEL_BYTES);
    let unit = if TILE_ROWS * stride <= PANEL_BYTES { TILE_ROWS } else { ROWS };
    let panel_rows =
        w.rows.div_ceil(panels).next_multiple_of(unit).min(w.rows.next_multiple_of(ROWS));
    let region = plan.scratch(panel_rows * stride)?;
    let flags = plan.scratch(panel_rows / ROWS * size_of::<repack::Flags>())?;
    let layout = Layout::Tiled { exceeds_f16: false, is_constant: false };
    let tiled = Resident { region, layout, columns, stride, ..w.clone() };

    for first in (0..w.rows).step_by(panel_rows) {
        let rows = panel_rows.min(w.rows - first);
        let (source, target) = (w.some_rows(first, rows), tiled.some_rows(0, rows));
        let y = Destination {
            exceeds_f16: dtype.is_quantized().then(|| flags.clone()),
            ..y.map(|outputs| outputs.some_columns(first, rows))
        };
        let (panel, flags) =
            (Operands { w: target.clone(), y, ..operands.clone() }, flags.global_mut());
        // SAFETY: the scratch memory is aligned and kept, and was sized for whole row groups and chunks.
        plan.push(move |queue| unsafe { repack::launch(queue, &source, &target, flags) });
        plan.scope(|plan| multiply(plan, &panel))?;
        plan_wide_range(plan, &panel);
    }
    Ok(())
}

/// Floats are in their own range, and need none.
fn plan_wide_range(plan: &mut Plan<'_>, panel: &Operands) {
    let config = LaunchConfig::new(panel.w.rows.div_ceil(ROWS) as u32, THREADS).overlapping();
    let (x, y) = (panel.activations(), panel.y.epilogue());
    weight_formats!(dispatch!(panel.w.dtype(), F => {
        // SAFETY: these are the GEMM's own operands, and the launch has the shape that the kernel documents.
        unsafe { plan.launch(wide_range::<F>(), config, (x, panel.w.weights(), y)) };
    }));
}
