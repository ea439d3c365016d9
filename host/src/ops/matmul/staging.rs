//! Tensor cores for weights that they can't read as they are: raw ones, those whose rows aren't whole chunks,
//! those with values outside the range of an f16, and those of a rare format.
//!
//! Such weights are repacked or expanded into scratch memory a *panel* of rows at a time, each just before it is multiplied.

use std::mem;

use compat::DType;
use kernels::convert::expand;
use kernels::experts::Choices;
use kernels::formats::fragments::{CHUNK, Encoding};
use kernels::formats::layout::GROUP_ROWS;
use kernels::formats::{Format, PAIR};
use kernels::matmul::float::wide_range::{THREADS, wide_range};
use kernels::{rare_formats, weight_formats};
use simt::LaunchConfig;

use super::operands::{Destination, Operands};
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

/// Whether they can't read it as it is.
pub fn is_needed(w: &Resident) -> bool {
    !w.layout.suits_tensor_cores(w.columns) || encoding(w) != w.encoding
}

/// Has `multiply` plan the product with weights that suit tensor cores: at once, or panel by panel.
/// The activations must have [`padded_columns`].
pub fn for_each_panel(
    plan: &mut Plan<'_>,
    operands: &Operands,
    multiply: &dyn Fn(&mut Plan<'_>, &Operands) -> Result<()>,
) -> Result<()> {
    let Operands { w, y, .. } = operands;
    let unit = if TILE_ROWS * row_bytes(w, encoding(w)) <= PANEL_BYTES { TILE_ROWS } else { ROWS };
    stage(plan, w, unit, &|plan, panel| {
        let y =
            panel.with_flags(&y.map(|outputs| outputs.some_columns(panel.first_row, panel.w.rows)));
        let operands = Operands { w: panel.w.clone(), y, ..operands.clone() };
        plan.scope(|plan| multiply(plan, &operands))?;
        panel.plan_wide_range(plan, &operands, Choices::absent(), 0);
        Ok(())
    })
}

/// Some neighbouring rows of a matrix.
pub struct Panel {
    /// The number of the first.
    pub first_row: usize,
    /// They, as tensor cores read them.
    pub w: Resident,
    /// If they are quantized and have just been repacked: those weights, and what was found of each row group.
    repacked: Option<(Resident, Region)>,
}

/// Has `multiply` plan the work on each panel of `w`, which is a multiple of `unit` rows unless it is the last.
pub fn stage(
    plan: &mut Plan<'_>,
    w: &Resident,
    unit: usize,
    multiply: &dyn Fn(&mut Plan<'_>, &Panel) -> Result<()>,
) -> Result<()> {
    if !is_needed(w) {
        return multiply(plan, &Panel { first_row: 0, w: w.clone(), repacked: None });
    }
    let panels = (w.rows * row_bytes(w, encoding(w))).div_ceil(PANEL_BYTES);
    let panel_rows =
        w.rows.div_ceil(panels).next_multiple_of(unit).min(w.rows.next_multiple_of(ROWS));
    let mut room = |is_wanted: bool, encoding| {
        is_wanted.then(|| scratch_panel(plan, w, encoding, panel_rows)).transpose()
    };
    let tiled = room(!w.layout.suits_tensor_cores(w.columns), w.encoding)?;
    let halves = room(encoding(w) != w.encoding, encoding(w))?;
    let flags = plan.scratch(panel_rows / ROWS * size_of::<repack::Flags>())?;

    for first_row in (0..w.rows).step_by(panel_rows) {
        let rows = panel_rows.min(w.rows - first_row);
        let mut panel = Panel { first_row, w: w.some_rows(first_row, rows), repacked: None };
        if let Some(tiled) = &tiled {
            panel.plan_repack(plan, tiled.some_rows(0, rows), &flags);
        }
        if let Some(halves) = &halves {
            panel.plan_expand(plan, Resident { scale: scale(w), ..halves.some_rows(0, rows) });
        }
        multiply(plan, &panel)?;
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

impl Panel {
    fn plan_repack(&mut self, plan: &mut Plan<'_>, tiled: Resident, flags: &Region) {
        // Floats are in their own range.
        self.repacked = tiled.dtype().is_quantized().then(|| (tiled.clone(), flags.clone()));
        let (source, flags) = (mem::replace(&mut self.w, tiled.clone()), flags.global_mut());
        // SAFETY: the scratch memory is aligned and kept, and was sized for whole row groups and chunks.
        plan.push(move |queue| unsafe { repack::launch(queue, &source, &tiled, flags) });
    }

    fn plan_expand(&mut self, plan: &mut Plan<'_>, halves: Resident) {
        let tiled = mem::replace(&mut self.w, halves);
        let pairs = tiled.rows.next_multiple_of(ROWS) * (tiled.columns / PAIR as usize);
        let config =
            LaunchConfig::new(pairs.div_ceil(expand::THREADS as usize) as u32, expand::THREADS)
                .overlapping();
        rare_formats!(dispatch!(tiled.dtype(), F => {
            // SAFETY: both have whole row groups of these columns, and the launch has the shape that the kernel documents.
            unsafe { plan.launch(expand::expand::<F>(), config, (tiled.weights(), self.w.weights_mut())) };
        }));
    }

    /// `y`, of which tensor cores leave out any row groups that don't fit in f16s.
    pub fn with_flags(&self, y: &Destination) -> Destination {
        Destination {
            exceeds_f16: self.repacked.as_ref().map(|(_, flags)| flags.clone()),
            ..y.clone()
        }
    }

    /// Multiplies those row groups, given the GEMM's own `operands`.
    pub fn plan_wide_range(
        &self,
        plan: &mut Plan<'_>,
        operands: &Operands,
        choices: Choices,
        first_expert: u32,
    ) {
        let Some((w, _)) = &self.repacked else { return };
        let config = LaunchConfig::new(w.rows.div_ceil(ROWS) as u32, THREADS).overlapping();
        let (x, y) = (operands.activations(), operands.y.epilogue());
        weight_formats!(dispatch!(w.dtype(), F => {
            // SAFETY: these are the GEMM's own operands, and the launch has the shape that the kernel documents.
            unsafe { plan.launch(wide_range::<F>(), config, (x, w.weights(), y, choices, first_expert)) };
        }));
    }
}
