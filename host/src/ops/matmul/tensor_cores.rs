//! Planning and launching the three kernels of a matmul on tensor cores.

use compat::{DType, bf16, f16};
use kernels::format::RUN;
use kernels::problem::Problem;
use kernels::tensor::decode::Decoder;
use kernels::tensor::pack::{self, Order};
use kernels::tensor::{OCTET, Schedule, gemm_mma, gemm_wgmma, reduce};
use kernels::tensor_formats;
use simt::{Global, GlobalMut, Kernel, LaunchConfig, Tier, warp};

use super::launch::Operands;
use super::{MatmulKernel, choice};
use crate::device::{Queue, Region};
use crate::formats::dispatch;
use crate::{Device, Result};

type Gemm = Kernel<(
    Global<u8>,
    Global<f32>,
    Global<u8>,
    GlobalMut<f32>,
    GlobalMut<f32>,
    Problem,
    Schedule,
)>;

/// All that was decided for one matmul, and the scratch memory for it.
pub struct Plan {
    gemm: Gemm,
    config: LaunchConfig,
    schedule: Schedule,
    order: Order,
    packed: Region,
    factors: Region,
    partials: Region,
}

impl Plan {
    /// For operands that aren't empty, whose weights are tiled and of a type that `kernel` takes.
    pub fn new(device: &Device, kernel: MatmulKernel, operands: &Operands) -> Result<Self> {
        let plan = tensor_formats!(
            dispatch!(operands.w.dtype, D => Self::for_format::<D>(device, kernel, operands.problem()))
        );
        plan.expect("the op has checked the types")
    }

    fn for_format<D: Decoder>(
        device: &Device,
        kernel: MatmulKernel,
        problem: Problem,
    ) -> Result<Self> {
        let (gemm, groups, octets, shared_bytes, blocks_at_once);
        if kernel == MatmulKernel::GemmWgmma {
            octets = choice::tile_octets(problem.m, 16);
            gemm = match octets {
                2 => gemm_wgmma::gemm_wgmma::<D, 2>(),
                4 => gemm_wgmma::gemm_wgmma::<D, 4>(),
                8 => gemm_wgmma::gemm_wgmma::<D, 8>(),
                _ => gemm_wgmma::gemm_wgmma::<D, 16>(),
            };
            (groups, shared_bytes, blocks_at_once) =
                (gemm_wgmma::GROUPS, gemm_wgmma::shared_bytes::<D>(octets as usize), 1);
        } else {
            let tier = device.info().tier.unwrap_or(Tier::Sm80);
            let widest_fits = gemm_mma::stages::<D>(8, tier) >= 2;
            octets = choice::tile_octets(problem.m, if widest_fits { 8 } else { 4 });
            gemm = match octets {
                2 => gemm_mma::gemm_mma::<D, 2>(),
                4 => gemm_mma::gemm_mma::<D, 4>(),
                _ => gemm_mma::gemm_mma::<D, 8>(),
            };
            (groups, shared_bytes) = (gemm_mma::GROUPS, gemm_mma::shared_bytes(tier));
            blocks_at_once = if tier >= Tier::Sm90a && octets == 2 { 2 } else { 1 };
        }

        let tile = choice::Tile { groups, octets, step: D::STEP };
        let (schedule, blocks) =
            choice::schedule(problem, tile, blocks_at_once * device.multiprocessors())?;
        let (token_tiles, tile_tokens) = (schedule.token_tiles as usize, octets * OCTET);
        let [packed, factors, partials] = device.scratch([
            token_tiles * pack::tile_bytes(problem.k, tile_tokens),
            token_tiles * tile_tokens as usize * size_of::<f32>(),
            schedule.partial_sums() * size_of::<f32>(),
        ])?;
        let config =
            LaunchConfig::new(blocks, gemm.max_threads()).shared_bytes(shared_bytes).overlapping();
        Ok(Self {
            gemm,
            config,
            schedule,
            order: Order::new::<D>(tile_tokens),
            packed,
            factors,
            partials,
        })
    }

    /// `operands` must be those that the plan was made for.
    pub fn launch(&self, queue: &mut Queue, operands: &Operands) -> Result<()> {
        let Self { schedule, packed, factors, partials, .. } = self;
        let (Operands { x, w, y, .. }, problem) = (operands, operands.problem());
        let pack = if w.dtype == DType::BF16 { pack::pack::<bf16>() } else { pack::pack::<f16>() };
        let (x, w, y) = (x.region.global(), w.region.global(), y.region.global_mut());
        let threads = (problem.k / RUN).next_multiple_of(warp::SIZE).min(pack::THREADS);
        let pack_config = LaunchConfig::new(problem.m, threads).overlapping();
        let reduce_blocks = schedule.groups * warp::SIZE / reduce::THREADS;
        let reduce_grid = (reduce_blocks, schedule.octets, schedule.split_tiles);
        let reduce_config = LaunchConfig::new(reduce_grid, reduce::THREADS).overlapping();

        let to_pack = (x, packed.global_mut(), factors.global_mut(), problem, self.order);
        let (factors, sums) = (factors.global(), partials.global_mut());
        let to_multiply = (packed.global(), factors, w, y, sums, problem, *schedule);
        let to_reduce = (partials.global(), factors, y, problem, *schedule);
        // SAFETY: `problem` describes the three matrices, and the scratch memory was sized for it and
        // for `schedule`. The launches have the shapes that the kernels document.
        unsafe {
            queue.launch(pack, pack_config, to_pack)?;
            queue.launch(self.gemm, self.config, to_multiply)?;
            if schedule.split_tiles > 0 {
                queue.launch(reduce::reduce(), reduce_config, to_reduce)?;
            }
        }
        Ok(())
    }
}
