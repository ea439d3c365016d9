//! The launches of the 4-bit ladder.

use compat::DType;
use kernels::course::marlin::{step1, step2, step3, step5, step6};
use kernels::formats::fragments::{Encoding, Grouped};
use kernels::formats::marlin::{BLOCK, Plain, WORD};
use kernels::marlin_formats;
use kernels::matmul::float::step4;
use kernels::matmul::mma::{gemm as gemm_mma, step7};
use simt::{LaunchConfig, Tier};

use super::operands::Operands;
use super::product::scratch_rows;
use super::tensor_cores::Work;
use super::{MatmulKernel, deal, float};
use crate::Result;
use crate::device::Plan;
use crate::formats::dispatch_decoder;
use crate::ops::blocks_for;
use crate::weight::Resident;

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
    Plain { words: w.region.part(0, word_bytes).global(), groups, group_bits: group.ilog2() }
}

fn plan_step1(plan: &mut Plan<'_>, operands: &Operands) -> Result<()> {
    let w = &operands.w;
    let weights = scratch_rows(plan, DType::F16, w.rows, w.columns)?;
    let config = LaunchConfig::new(
        blocks_for(w.rows * w.columns / WORD as usize, step1::THREADS)?,
        step1::THREADS,
    );
    // SAFETY: the problem describes both matrices, and there is a thread for each word.
    unsafe {
        plan.launch(
            step1::step1(),
            config,
            (plain(w), weights.region.global_mut(), operands.problem()),
        )
    };
    float::plan(plan, &Operands { w: Resident::ggml(weights, false), ..operands.clone() })
}

/// Steps 2 to 6.
fn plan_gemv(plan: &mut Plan<'_>, step: MatmulKernel, operands: &Operands) {
    let ((x, w, y), problem) = (operands.views(), operands.problem());
    let config =
        |rows: u32, threads: u32| LaunchConfig::new((problem.n.div_ceil(rows), problem.m), threads);
    let (kernel, rows) = match step {
        MatmulKernel::Step2 => (step2::step2(), step2::ROWS),
        MatmulKernel::Step3 => (step3::step3(), step3::ROWS),
        MatmulKernel::Step4 => (step4::step4(), step4::ROWS),
        MatmulKernel::Step5 => (step5::step5(), step5::ROWS),
        _ => {
            let kernel =
                marlin_formats!(dispatch_decoder!(operands.w.encoding, D => step6::step6::<D>()));
            // SAFETY: as below.
            return unsafe {
                plan.launch(
                    kernel.expect(CHECKED),
                    config(step6::ROWS, step6::THREADS),
                    (x, w, y, problem),
                )
            };
        }
    };
    // SAFETY: the problem describes the matrices, which are padded and aligned as the ladder needs, and
    // the launch has the shape that the kernel documents.
    unsafe {
        plan.launch(kernel, config(rows, kernel.max_threads()), (x, plain(&operands.w), y, problem))
    };
}

fn plan_step7<D: Grouped>(plan: &mut Plan<'_>, operands: &Operands) -> Result<()> {
    let ((x, w, y), problem, tier) = (operands.views(), operands.problem(), plan.tier());
    let octets = deal::tile_octets(problem.m, &[1, 2]);
    let kernel = if octets == 1 { step7::step7::<D, 1>() } else { step7::step7::<D, 2>() };
    let tile = deal::Tile { groups: step7::GROUPS, octets, step: BLOCK };
    let work = Work::new(plan, problem, &[tile], if tier >= Tier::Sm90a { 2 } else { 1 })?;
    let counters = plan.counters((work.schedule.split_tiles * work.schedule.bands) as usize)?;
    // It takes as much as that kernel does, for the same reason.
    let shared_bytes = gemm_mma::shared_bytes(tier).max(step7::shared_bytes::<D>(octets as usize));
    let config = work.config(step7::THREADS, shared_bytes);
    // SAFETY: as for the other steps. The slots and the counters were sized for the schedule.
    unsafe {
        plan.launch(
            kernel,
            config,
            (x, w, y, work.partials, counters.global_mut(), problem, work.schedule),
        )
    };
    Ok(())
}
