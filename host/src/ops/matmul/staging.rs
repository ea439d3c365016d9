//! Tensor cores for weights that they can't read as they are: raw ones, those whose rows aren't whole chunks,
//! those with values outside the range of an f16, and those of a rare format.
//!
//! Such weights are repacked or expanded into scratch memory a *panel* of rows at a time, each just before it is multiplied.

use std::mem;

use compat::DType;
use kernels::convert::expand;
use kernels::formats::fragments::{CHUNK, Encoding};
use kernels::formats::layout::GROUP_ROWS;
use kernels::formats::{Format, PAIR};
use kernels::matmul::float::wide_range::{THREADS, wide_range};
use kernels::{rare_formats, weight_formats};
use simt::LaunchConfig;

use super::operands::Operands;
use crate::Result;
use crate::device::{Plan, Region};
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

/// What the values of a rare format are multiples of, once they are expanded; none for any other.
fn expanded_unit(w: &Resident) -> Option<f32> {
    let Encoding::Ggml(dtype) = w.encoding else { return None };
    rare_formats!(dispatch!(dtype, F => F::UNIT))
}

/// The format in which they see it.
pub fn encoding(w: &Resident) -> Encoding {
    expanded_unit(w).map_or(w.encoding, |_| Encoding::Ggml(DType::F16))
}

/// And what they are to multiply its values by.
pub fn scale(w: &Resident) -> f32 {
    expanded_unit(w).unwrap_or(w.scale)
}

/// Has `multiply` plan the product with weights that suit tensor cores: at once, or panel by panel.
/// The activations must have [`padded_columns`].
pub fn for_each_panel(
    plan: &mut Plan<'_>,
    operands: &Operands,
    multiply: &dyn Fn(&mut Plan<'_>, &Operands) -> Result<()>,
) -> Result<()> {
    let Operands { w, y, .. } = operands;
    let (needs_repacking, is_rare) =
        (!w.layout.suits_tensor_cores(w.columns), encoding(w) != w.encoding);
    if !needs_repacking && !is_rare {
        return multiply(plan, operands);
    }
    let stride = row_bytes(w, encoding(w));
    let panels = (w.rows * stride).div_ceil(PANEL_BYTES);
    let unit = if TILE_ROWS * stride <= PANEL_BYTES { TILE_ROWS } else { ROWS };
    let panel_rows =
        w.rows.div_ceil(panels).next_multiple_of(unit).min(w.rows.next_multiple_of(ROWS));
    let tiled =
        needs_repacking.then(|| scratch_panel(plan, w, w.encoding, panel_rows)).transpose()?;
    let halves = is_rare.then(|| scratch_panel(plan, w, encoding(w), panel_rows)).transpose()?;
    let flags = plan.scratch(panel_rows / ROWS * size_of::<repack::Flags>())?;

    for first in (0..w.rows).step_by(panel_rows) {
        let rows = panel_rows.min(w.rows - first);
        let y = y.map(|outputs| outputs.some_columns(first, rows));
        let mut panel = Operands { w: w.some_rows(first, rows), y, ..operands.clone() };
        if let Some(tiled) = &tiled {
            plan_repack(plan, &mut panel, tiled.some_rows(0, rows), &flags);
        }
        let mut for_tensor_cores = panel.clone();
        if let Some(halves) = &halves {
            for_tensor_cores.w = Resident { scale: scale(w), ..halves.some_rows(0, rows) };
            plan_expand(plan, &panel.w, &for_tensor_cores.w);
        }
        plan.scope(|plan| multiply(plan, &for_tensor_cores))?;
        if needs_repacking {
            plan_wide_range(plan, &panel);
        }
    }
    Ok(())
}

fn row_bytes(w: &Resident, encoding: Encoding) -> usize {
    padded_columns(w) / encoding.block_values() as usize * encoding.block_bytes() as usize
}

/// Room for whole row groups of `w`, tiled.
fn scratch_panel(
    plan: &mut Plan<'_>,
    w: &Resident,
    encoding: Encoding,
    rows: usize,
) -> Result<Resident> {
    let (columns, stride) = (padded_columns(w), row_bytes(w, encoding));
    let layout = Layout::Tiled { exceeds_f16: false, is_constant: false };
    Ok(Resident {
        region: plan.scratch(rows * stride)?,
        encoding,
        layout,
        columns,
        stride,
        ..w.clone()
    })
}

/// Gives the `panel` its weights as they will be in `tiled`, and the `flags` that are found of them.
fn plan_repack(plan: &mut Plan<'_>, panel: &mut Operands, tiled: Resident, flags: &Region) {
    panel.y.exceeds_f16 = tiled.dtype().is_quantized().then(|| flags.clone());
    let (source, flags) = (mem::replace(&mut panel.w, tiled.clone()), flags.global_mut());
    // SAFETY: the scratch memory is aligned and kept, and was sized for whole row groups and chunks.
    plan.push(move |queue| unsafe { repack::launch(queue, &source, &tiled, flags) });
}

fn plan_expand(plan: &mut Plan<'_>, tiled: &Resident, halves: &Resident) {
    let pairs = tiled.rows.next_multiple_of(ROWS) * (tiled.columns / PAIR as usize);
    let blocks = pairs.div_ceil(expand::THREADS as usize) as u32;
    let config = LaunchConfig::new(blocks, expand::THREADS).overlapping();
    rare_formats!(dispatch!(tiled.dtype(), F => {
        // SAFETY: both have whole row groups of these columns, and the launch has the shape that the kernel documents.
        unsafe { plan.launch(expand::expand::<F>(), config, (tiled.weights(), halves.weights_mut())) };
    }));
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
