//! The launches of the 4-bit ladder.

use compat::DType;
use kernels::course::marlin::{step1, step2, step3, step5, step6};
use kernels::formats::fragments::{Encoding, Grouped, group_bytes};
use kernels::formats::marlin::{BLOCK, Plain, WORD};
use kernels::marlin_formats;
use kernels::matmul::float::step4;
use kernels::matmul::mma::{gemm, step7};
use simt::{Global, LaunchConfig, Tier};

use super::operands::Operands;
use super::product::scratch_rows;
use super::tensor_cores::Gemm;
use super::{MatmulKernel, float, tile_choice};
use crate::Result;
use crate::device::Plan;
use crate::formats::dispatch_decoder;
use crate::ops::blocks_for;
use crate::weight::{Layout, Resident};

const CHECKED: &str = "the op has checked the format";

pub fn plan(plan: &mut Plan<'_>, step: MatmulKernel, operands: &Operands) -> Result<()> {
    let encoding = operands.w.encoding;
    match step {
        MatmulKernel::Step1 => plan_step1(plan, operands),
        MatmulKernel::Step7 => {
            marlin_formats!(dispatch_decoder!(encoding, D => plan_step7::<D>(plan, operands)))
                .expect(CHECKED)
        }
        _ => {
            operands.within_grid(1).for_each(|part| plan_gemv(plan, step, &part));
            Ok(())
        }
    }
}

fn plain(w: &Resident) -> Plain {
    let Encoding::Marlin(group) = w.encoding else { unreachable!("{CHECKED}") };
    let word_bytes = w.rows * w.columns / 2;
    let groups = w.region.part(word_bytes, w.region.len() - word_bytes).global();
    let (words, rows, columns) =
        (w.region.part(0, word_bytes).global(), w.rows as u32, w.columns as u32);
    Plain { words, groups, group_bits: group.ilog2(), rows, columns, scale: w.scale }
}

fn plan_step1(plan: &mut Plan<'_>, operands: &Operands) -> Result<()> {
    let w = &operands.w;
    let weights = scratch_rows(plan, DType::F16, w.rows, w.columns)?;
    let config = LaunchConfig::new(
        blocks_for(w.rows * w.columns / WORD as usize, step1::THREADS)?,
        step1::THREADS,
    );
    // SAFETY: the scratch memory has the weights' shape, and there is a thread for each word.
    unsafe { plan.launch(step1::step1(), config, (plain(w), weights.region.global_mut())) };
    float::plan(plan, &Operands { w: Resident::ggml(weights, Layout::Raw), ..operands.clone() })
}

/// Steps 2 to 6.
fn plan_gemv(plan: &mut Plan<'_>, step: MatmulKernel, operands: &Operands) {
    let (x, w, y) = (operands.x.matrix(), &operands.w, operands.y.epilogue());
    let config =
        |rows: u32, threads: u32| LaunchConfig::new((y.rows.div_ceil(rows), x.rows), threads);
    let (kernel, rows) = match step {
        MatmulKernel::Step2 => (step2::step2(), step2::ROWS),
        MatmulKernel::Step3 => (step3::step3(), step3::ROWS),
        MatmulKernel::Step4 => (step4::step4(), step4::ROWS),
        MatmulKernel::Step5 => (step5::step5(), step5::ROWS),
        _ => {
            let config = config(step6::ROWS, step6::THREADS);
            let launched = marlin_formats!(dispatch_decoder!(w.encoding, D => {
                // SAFETY: as below.
                unsafe { plan.launch(step6::step6::<D>(), config, (x, w.weights(), y)) };
            }));
            return launched.expect(CHECKED);
        }
    };
    // SAFETY: the operands are padded and aligned as the ladder needs, and the launch has the shape that the
    // kernel documents.
    unsafe { plan.launch(kernel, config(rows, kernel.max_threads()), (x, plain(w), y)) };
}

fn plan_step7<D: Grouped>(plan: &mut Plan<'_>, operands: &Operands) -> Result<()> {
    let (x, tier) = (operands.x.matrix(), plan.tier());
    let fragments = tile_choice::fragments(x.rows, &[1, 2]);
    let kernel = if fragments == 1 { step7::step7::<D, 1>() } else { step7::step7::<D, 2>() };
    let tile = tile_choice::Tile {
        row_groups: step7::ROW_GROUPS,
        fragments,
        step: BLOCK,
        step_bytes: group_bytes::<D>(BLOCK),
        least_groups: step7::ROW_GROUPS,
    };
    let blocks_at_once = if tier >= Tier::Sm90a { 2 } else { 1 };
    let work = Gemm::new(plan, operands, &[tile], blocks_at_once, Global::default())?;
    let counters = plan.counters((work.schedule.split_tiles * work.schedule.cohorts) as usize)?;
    // It takes as much as that kernel does, for the same reason.
    let shared_bytes =
        gemm::shared_bytes::<D>(fragments, tier).max(step7::shared_bytes::<D>(fragments));
    let config = work.config(operands, step7::THREADS, shared_bytes);
    let arguments = (x, operands.w.weights(), work.y, counters.global_mut(), work.schedule);
    // SAFETY: as for the other steps. The slots and the counters were sized for the schedule.
    unsafe { plan.launch(kernel, config, arguments) };
    Ok(())
}
