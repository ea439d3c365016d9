//! The launches of the kernels that decode weights for tensor cores.

use compat::{DType, bf16, f16};
use kernels::formats::RUN;
use kernels::formats::fragments::Decoder;
use kernels::formats::fragments::OCTET;
use kernels::matmul::Problem;
use kernels::matmul::epilogue::Output;
use kernels::matmul::epilogue::reduce;
use kernels::matmul::epilogue::tile::Factors;
use kernels::matmul::mma::{gemm as gemm_mma, gemv as gemv_mma};
use kernels::matmul::prologue::pack::{self, Order};
use kernels::matmul::schedule::gemv::MAX_WARPS;
use kernels::matmul::schedule::stream_k::Schedule;
use kernels::matmul::wgmma::gemm as gemm_wgmma;
use kernels::matmul::wgmma::gemm::Activations;
use kernels::{decoded_formats, tensor_formats};
use simt::tensor::{Accumulator, Element};
use simt::{Global, GlobalMut, LaunchConfig, TensorMap, Tier, warp};

use super::deal::{self, Deal, Tile};
use super::operands::Operands;
use super::{MatmulKernel, choice};
use crate::Result;
use crate::device::Plan;
use crate::formats::dispatch_decoder;

pub fn plan(plan: &mut Plan<'_>, kernel: MatmulKernel, operands: &Operands) -> Result<()> {
    let encoding = operands.w.encoding;
    let planned = if kernel == MatmulKernel::GemvMma {
        let each = |part: Operands| {
            decoded_formats!(dispatch_decoder!(encoding, D => plan_gemv::<D>(plan, &part)))
        };
        operands.within_grid(2 * OCTET).try_for_each(each).map(Ok)
    } else {
        tensor_formats!(
            dispatch_decoder!(encoding, D => if kernel == MatmulKernel::GemmMma { plan_mma::<D>(plan, operands) } else { plan_wgmma::<D>(plan, operands) })
        )
    };
    planned.expect("the op has checked the types")
}

fn plan_gemv<D: Decoder<Operand = f16>>(plan: &mut Plan<'_>, operands: &Operands) {
    const MOST_GROUP_BYTES: u32 = 16 << 10;
    let ((x, w, y), problem) = (operands.views(), operands.problem());
    let octets = deal::tile_octets(problem.m, &[1, 2]);
    let kernel =
        if octets == 1 { gemv_mma::gemv_mma::<D, 1>() } else { gemv_mma::gemv_mma::<D, 2>() };
    let bytes_per_warp = gemv_mma::shared_bytes_per_warp::<D>(octets, plan.tier());
    let needs = choice::Gemv {
        tokens: octets * OCTET,
        max_warps: ((plan.tier().max_shared_bytes() - MOST_GROUP_BYTES) / bytes_per_warp)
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

fn plan_mma<D: Decoder>(plan: &mut Plan<'_>, operands: &Operands) -> Result<()> {
    let ((_, w, y), problem, tier) = (operands.views(), operands.problem(), plan.tier());
    let widest_fits = gemm_mma::stages::<D>(8) >= 2;
    let octets = deal::tile_octets(problem.m, if widest_fits { &[2, 4, 8] } else { &[2, 4] });
    let kernel = match octets {
        2 => gemm_mma::gemm_mma::<D, 2>(),
        4 => gemm_mma::gemm_mma::<D, 4>(),
        _ => gemm_mma::gemm_mma::<D, 8>(),
    };
    let tile = Tile { groups: gemm_mma::GROUPS, octets, step: D::STEP };
    let work =
        Work::new(plan, problem, &[tile], if tier >= Tier::Sm90a && octets == 2 { 2 } else { 1 })?;
    let (packed, factors) = plan_pack::<D>(plan, operands, work.schedule)?;
    let config = work.config(gemm_mma::THREADS, gemm_mma::shared_bytes(tier));
    // SAFETY: the problem describes the matrices, and the scratch memory was sized for it and for the
    // schedule. The launch has the shape that the kernel documents.
    unsafe {
        plan.launch(kernel, config, (packed, factors, w, y, work.partials, problem, work.schedule))
    };
    work.plan_reduce(plan, factors, y);
    Ok(())
}

fn plan_wgmma<D: Decoder>(plan: &mut Plan<'_>, operands: &Operands) -> Result<()> {
    let ((_, w, y), problem) = (operands.views(), operands.problem());
    let octets = deal::tile_octets(problem.m, &[4, 8, 12, 16]);
    let kernel = match octets {
        4 => gemm_wgmma::gemm_wgmma::<D, 4>(),
        8 => gemm_wgmma::gemm_wgmma::<D, 8>(),
        12 => gemm_wgmma::gemm_wgmma::<D, 12>(),
        _ => gemm_wgmma::gemm_wgmma::<D, 16>(),
    };
    let step = gemm_wgmma::step_size::<D>();
    let tiles = [gemm_wgmma::GROUPS, 12, 8].map(|groups| Tile { groups, octets, step });
    let work = Work::new(plan, problem, &tiles, 1)?;
    let operand_type = if D::Operand::IS_BF16 { DType::BF16 } else { DType::F16 };
    let (x, factors) = if !D::EVENS_FIRST && operands.x.dtype == operand_type {
        let map = plan.device.tensor_map_of(&operands.x, octets * OCTET)?;
        let factors = Factors { of_tokens: Global::default(), common: problem.w_scale };
        (Activations { packed: Global::default(), map: map.global() }, factors)
    } else {
        let (packed, factors) = plan_pack::<D>(plan, operands, work.schedule)?;
        (Activations { packed, map: TensorMap::default() }, factors)
    };
    let config = work.config(gemm_wgmma::THREADS, gemm_wgmma::shared_bytes::<D>(octets as usize));
    // SAFETY: as for `gemm_mma`.
    unsafe {
        plan.launch(kernel, config, (x, factors, w, y, work.partials, problem, work.schedule))
    };
    work.plan_reduce(plan, factors, y);
    Ok(())
}

/// Returns the packed activations, and their factors.
fn plan_pack<D: Decoder>(
    plan: &mut Plan<'_>,
    operands: &Operands,
    schedule: Schedule,
) -> Result<(Global<u8>, Factors)> {
    let problem = operands.problem();
    let (tiles, tile_tokens) =
        ((schedule.token_tiles * schedule.bands) as usize, schedule.octets * OCTET);
    let packed =
        plan.scratch(tiles * kernels::matmul::prologue::tile_bytes(problem.k, tile_tokens))?;
    let factors = plan.scratch(tiles * tile_tokens as usize * size_of::<f32>())?;
    let kernel = if D::Operand::IS_BF16 { pack::pack::<bf16>() } else { pack::pack::<f16>() };
    let threads = (problem.k / RUN).next_multiple_of(warp::SIZE).min(pack::THREADS);
    let order = Order::new::<D>(tile_tokens);
    let arguments =
        (operands.x.region.global(), packed.global_mut(), factors.global_mut(), problem, order);
    // SAFETY: the problem describes the activations, and both outputs have room for whole tiles of them.
    unsafe { plan.launch(kernel, LaunchConfig::new(problem.m, threads).overlapping(), arguments) };
    Ok((packed.global(), Factors { of_tokens: factors.global(), common: 1.0 }))
}

/// A schedule, with the grid and the slots that it needs.
pub struct Work {
    pub schedule: Schedule,
    pub partials: GlobalMut<Accumulator>,
    grid: (u32, u32),
}

impl Work {
    /// For a kernel of which a multiprocessor runs `blocks_at_once`.
    pub fn new(
        plan: &mut Plan<'_>,
        problem: Problem,
        tiles: &[Tile],
        blocks_at_once: u32,
    ) -> Result<Self> {
        let Deal { schedule, grid, .. } =
            deal::fastest(problem, tiles, blocks_at_once * plan.device.multiprocessors())?;
        let partials = plan.scratch(schedule.partial_sums() * size_of::<f32>())?.global_mut();
        Ok(Self { schedule, partials, grid })
    }

    pub fn config(&self, threads: u32, shared_bytes: u32) -> LaunchConfig {
        LaunchConfig::new(self.grid, threads).shared_bytes(shared_bytes).overlapping()
    }

    fn plan_reduce(&self, plan: &mut Plan<'_>, factors: Factors, y: Output) {
        let Schedule { groups, bands, octets, split_tiles, .. } = self.schedule;
        if split_tiles > 0 {
            let config = LaunchConfig::new(
                ((groups * warp::SIZE).div_ceil(reduce::THREADS), bands * octets, split_tiles),
                reduce::THREADS,
            );
            // SAFETY: these are the GEMM's own arguments, and the launch has the shape that the kernel documents.
            unsafe {
                plan.launch(
                    reduce::reduce(),
                    config.overlapping(),
                    (self.partials, factors, y, self.schedule),
                )
            };
        }
    }
}
