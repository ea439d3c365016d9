//! The launches of the kernels that decode weights for tensor cores.

use compat::{bf16, f16};
use kernels::format::RUN;
use kernels::patch::MAX_WARPS;
use kernels::tensor::decode::Decoder;
use kernels::tensor::pack::{self, Order};
use kernels::tensor::{OCTET, Schedule, gemm_mma, gemm_wgmma, gemv_mma, reduce};
use kernels::{decoded_formats, tensor_formats};
use simt::tensor::Element;
use simt::{LaunchConfig, Tier, warp};

use super::operands::Operands;
use super::{MatmulKernel, choice};
use crate::Result;
use crate::device::{Plan, Region};
use crate::formats::dispatch_decoder;

pub fn plan(plan: &mut Plan<'_>, kernel: MatmulKernel, operands: &Operands) -> Result<()> {
    let encoding = operands.w.encoding;
    let planned = if kernel == MatmulKernel::GemvMma {
        let each = |part: Operands| {
            decoded_formats!(dispatch_decoder!(encoding, D => plan_gemv::<D>(plan, &part)))
        };
        operands.within_grid(2 * OCTET).try_for_each(each).map(Ok)
    } else {
        tensor_formats!(dispatch_decoder!(encoding, D => plan_gemm::<D>(plan, kernel, operands)))
    };
    planned.expect("the op has checked the types")
}

pub fn tier(plan: &Plan<'_>) -> Tier {
    plan.device.info().tier.expect("only a device with kernels plans them")
}

fn plan_gemv<D: Decoder<Operand = f16>>(plan: &mut Plan<'_>, operands: &Operands) {
    const MOST_GROUP_BYTES: u32 = 16 << 10;
    let ((x, w, y), problem) = (operands.views(), operands.problem());
    let octets = choice::tile_octets(problem.m, &[1, 2]);
    let kernel =
        if octets == 1 { gemv_mma::gemv_mma::<D, 1>() } else { gemv_mma::gemv_mma::<D, 2>() };
    let bytes_per_warp = gemv_mma::shared_bytes_per_warp::<D>(octets, tier(plan));
    let needs = choice::Gemv {
        tokens: octets * OCTET,
        max_warps: ((tier(plan).max_shared_bytes() - MOST_GROUP_BYTES) / bytes_per_warp)
            .min(MAX_WARPS),
        bytes_per_warp,
        bytes_per_group: |_| gemv_mma::shared_bytes_per_group(octets),
        most_group_bytes: MOST_GROUP_BYTES,
    };
    let config = needs.launch(problem, plan.device.multiprocessors());
    // SAFETY: the problem describes the matrices, which are of the kernel's types and aligned as it needs,
    // and the launch has the shape that the kernel documents.
    unsafe { plan.launch(kernel, config, (x, w, y, problem)) };
}

fn plan_gemm<D: Decoder>(
    plan: &mut Plan<'_>,
    kernel: MatmulKernel,
    operands: &Operands,
) -> Result<()> {
    let ((_, w, y), problem, tier) = (operands.views(), operands.problem(), tier(plan));
    let (gemm, groups, octets, shared_bytes, blocks_at_once);
    if kernel == MatmulKernel::GemmWgmma {
        octets = choice::tile_octets(problem.m, &[4, 8, 12, 16]);
        gemm = match octets {
            4 => gemm_wgmma::gemm_wgmma::<D, 4>(),
            8 => gemm_wgmma::gemm_wgmma::<D, 8>(),
            12 => gemm_wgmma::gemm_wgmma::<D, 12>(),
            _ => gemm_wgmma::gemm_wgmma::<D, 16>(),
        };
        (groups, shared_bytes, blocks_at_once) =
            (gemm_wgmma::GROUPS, gemm_wgmma::shared_bytes::<D>(octets as usize), 1);
    } else {
        let widest_fits = gemm_mma::stages::<D>(8, tier) >= 2;
        octets = choice::tile_octets(problem.m, if widest_fits { &[2, 4, 8] } else { &[2, 4] });
        gemm = match octets {
            2 => gemm_mma::gemm_mma::<D, 2>(),
            4 => gemm_mma::gemm_mma::<D, 4>(),
            _ => gemm_mma::gemm_mma::<D, 8>(),
        };
        (groups, shared_bytes) = (gemm_mma::GROUPS, gemm_mma::shared_bytes(tier));
        blocks_at_once = if tier >= Tier::Sm90a && octets == 2 { 2 } else { 1 };
    }

    let tile = choice::Tile { groups, octets, step: D::STEP };
    let (schedule, grid) =
        choice::schedule(problem, tile, blocks_at_once * plan.device.multiprocessors())?;
    let [packed, factors] = plan_pack::<D>(plan, operands, schedule)?;
    let partials = plan.scratch(schedule.partial_sums() * size_of::<f32>())?.global_mut();
    let config =
        LaunchConfig::new(grid, gemm.max_threads()).shared_bytes(shared_bytes).overlapping();
    let reduce_grid =
        (groups * warp::SIZE / reduce::THREADS, schedule.bands * octets, schedule.split_tiles);
    let reduce_config = LaunchConfig::new(reduce_grid, reduce::THREADS).overlapping();
    // SAFETY: the problem describes the matrices, and the scratch memory was sized for it and for the
    // schedule. The launches have the shapes that the kernels document.
    unsafe {
        plan.launch(
            gemm,
            config,
            (packed.global(), factors.global(), w, y, partials, problem, schedule),
        );
        if schedule.split_tiles > 0 {
            plan.launch(reduce::reduce(), reduce_config, (partials, factors.global(), y, schedule));
        }
    }
    Ok(())
}

/// Returns the packed activations, and their factors.
fn plan_pack<D: Decoder>(
    plan: &mut Plan<'_>,
    operands: &Operands,
    schedule: Schedule,
) -> Result<[Region; 2]> {
    let problem = operands.problem();
    let (tiles, tile_tokens) =
        ((schedule.token_tiles * schedule.bands) as usize, schedule.octets * OCTET);
    let packed = plan.scratch(tiles * pack::tile_bytes(problem.k, tile_tokens))?;
    let factors = plan.scratch(tiles * tile_tokens as usize * size_of::<f32>())?;
    let kernel = if D::Operand::IS_BF16 { pack::pack::<bf16>() } else { pack::pack::<f16>() };
    let threads = (problem.k / RUN).next_multiple_of(warp::SIZE).min(pack::THREADS);
    let order = Order::new::<D>(tile_tokens);
    let arguments =
        (operands.x.region.global(), packed.global_mut(), factors.global_mut(), problem, order);
    // SAFETY: the problem describes the activations, and both outputs have room for whole tiles of them.
    unsafe { plan.launch(kernel, LaunchConfig::new(problem.m, threads).overlapping(), arguments) };
    Ok([packed, factors])
}
