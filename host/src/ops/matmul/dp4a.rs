//! The launches of the kernels that multiply quantized weights with 8-bit activations.

use kernels::course::plain;
use kernels::formats::Format;
use kernels::formats::layout::{Layout, Raw, Tiled};
use kernels::matmul::dp4a::gemm as gemm_dp4a;
use kernels::matmul::dp4a::gemv::{gemv_dp4a, shared_bytes_per_group};
use kernels::weight_formats;
use simt::LaunchConfig;

use super::operands::Operands;
use super::{MatmulKernel, choice};
use crate::Result;
use crate::device::Plan;
use crate::formats::dispatch;
use crate::ops::blocks_for;

pub fn plan(plan: &mut Plan<'_>, kernel: MatmulKernel, operands: &Operands) -> Result<()> {
    let planned = weight_formats!(dispatch!(operands.w.dtype(), F => if operands.w.is_tiled {
        plan_as::<F, Tiled>(plan, kernel, operands)
    } else {
        plan_as::<F, Raw>(plan, kernel, operands)
    }));
    planned.expect("the op has checked the types")
}

fn plan_as<F: plain::BlockDot, L: Layout>(
    plan: &mut Plan<'_>,
    kernel: MatmulKernel,
    operands: &Operands,
) -> Result<()> {
    let (m, n) = (operands.x.count, operands.w.rows);
    let (kernel, config) = match kernel {
        MatmulKernel::Plain => (
            plain::plain::<F, L>(),
            LaunchConfig::new(blocks_for(m * n, plain::THREADS)?, plain::THREADS),
        ),
        MatmulKernel::GemmDp4a => {
            let tiles = m.div_ceil(gemm_dp4a::TILE_TOKENS as usize)
                * n.div_ceil(gemm_dp4a::TILE_ROWS as usize);
            (
                gemm_dp4a::gemm_dp4a::<F, L>(),
                LaunchConfig::new(blocks_for(tiles, 1)?, gemm_dp4a::THREADS).overlapping(),
            )
        }
        _ => {
            operands.within_grid(8).for_each(|part| plan_gemv::<F, L>(plan, &part));
            return Ok(());
        }
    };
    let (x, w, _) = operands.views();
    // SAFETY: the problem describes the three matrices, which are of the kernel's types and aligned as it
    // needs, and the launch has the shape that the kernel documents.
    unsafe {
        plan.launch(kernel, config, (x, w, operands.y.rows.region.global_mut(), operands.problem()))
    };
    Ok(())
}

fn plan_gemv<F: Format, L: Layout>(plan: &mut Plan<'_>, operands: &Operands) {
    let ((x, w, y), problem) = (operands.views(), operands.problem());
    let tokens = problem.m.min(8).next_power_of_two();
    let kernel = match tokens {
        1 => gemv_dp4a::<F, L, 1>(),
        2 => gemv_dp4a::<F, L, 2>(),
        4 => gemv_dp4a::<F, L, 4>(),
        _ => gemv_dp4a::<F, L, 8>(),
    };
    let needs = choice::Gemv {
        tokens,
        max_warps: kernel.max_threads() / simt::warp::SIZE,
        bytes_per_warp: 0,
        bytes_per_group: |warps| shared_bytes_per_group(warps, tokens),
        most_group_bytes: 48 << 10,
    };
    let config = needs.launch(problem, plan.device.multiprocessors());
    // SAFETY: as for the other kernels.
    unsafe { plan.launch(kernel, config, (x, w, y, problem)) };
}
