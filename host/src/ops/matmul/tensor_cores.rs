//! The launches of the kernels that decode weights for tensor cores.

use compat::{DType, bf16, f16};
use kernels::formats::fragments::{Decoder, Operand, group_bytes};
use kernels::formats::layout::{Tiled, Weights};
use kernels::matmul::FRAGMENT_TOKENS;
use kernels::matmul::epilogue::reduce;
use kernels::matmul::epilogue::tile::GemmEpilogue;
use kernels::matmul::epilogue::usual::UsualEpilogue;
use kernels::matmul::mma::gemm::{self as mma, gemm_mma};
use kernels::matmul::prologue::Activations;
use kernels::matmul::prologue::norm::RmsNorm;
use kernels::matmul::prologue::pack::{self, Order, norm_and_pack, pack};
use kernels::matmul::prologue::packed::{Packed, tile_bytes};
use kernels::matmul::schedule::stream_k::StreamK;
use kernels::matmul::wgmma::float::{self, gemm_wgmma_float};
use kernels::matmul::wgmma::gemm::{self as wgmma, gemm_wgmma};
use kernels::matmul::wgmma::rings;
use kernels::matmul::wgmma::tokens::PackedOrMapped;
use kernels::tensor_formats;
use simt::space::Output;
use simt::tensor::Element;
use simt::{Global, GlobalMut, Kernel, LaunchConfig, TensorMap, warp};

use super::operands::Operands;
use super::staging::{self, for_each_panel};
use super::tile_choice::{self, Tile, Tiling};
use super::{MatmulKernel, split_k};
use crate::Result;
use crate::device::{Plan, Region};
use crate::formats::dispatch_decoder;

pub fn plan(plan: &mut Plan<'_>, kernel: MatmulKernel, operands: &Operands) -> Result<()> {
    type Planner = fn(&mut Plan<'_>, &Operands) -> Result<()>;
    let encoding = staging::encoding(&operands.w);
    let is_wide = wgmma_fragments(operands) == float::FRAGMENTS as u32;
    let planner = match kernel {
        MatmulKernel::GemvMma => {
            tensor_formats!(dispatch_decoder!(encoding, D => split_k::plan::<D> as Planner))
        }
        MatmulKernel::GemmMma => {
            tensor_formats!(dispatch_decoder!(encoding, D => plan_mma::<D> as Planner))
        }
        _ if is_wide && encoding == f16::ENCODING => Some(plan_float::<f16> as Planner),
        _ if is_wide && encoding == bf16::ENCODING => Some(plan_float::<bf16> as Planner),
        _ => tensor_formats!(dispatch_decoder!(encoding, D => plan_wgmma::<D> as Planner)),
    };
    planner.expect("the op has checked the format")(plan, operands)
}

fn plan_mma<D: Decoder>(plan: &mut Plan<'_>, operands: &Operands) -> Result<()> {
    let tier = plan.tier();
    let sizes: &[_] = if mma::pipelined_stages::<D>(8) >= 2 { &[2, 4, 8] } else { &[2, 4] };
    let fragments = tile_choice::fragments(operands.x.count as u32, sizes);
    let kernel = match fragments {
        2 => gemm_mma::<D, 2>(),
        4 => gemm_mma::<D, 4>(),
        _ => gemm_mma::<D, 8>(),
    };
    let tile = Tile {
        row_groups: mma::ROW_GROUPS,
        fragments,
        step: D::STEP,
        step_bytes: group_bytes::<D>(D::STEP),
        least_groups: mma::ROW_GROUPS,
    };
    let x = PackedActivations::plan::<D>(plan, operands, fragments)?;
    for_each_matrix(plan, operands, &|plan, panel| {
        let blocks_at_once = mma::blocks_at_once::<D>(fragments, tier);
        let gemm = Gemm::new(plan, panel, &[tile], blocks_at_once, x.factors.global())?;
        let config = gemm.config(panel, mma::THREADS, mma::shared_bytes::<D>(fragments, tier));
        // SAFETY: the operands are of the kernel's types, the scratch memory was sized for them and for the
        // schedule, and the launch has the shape that the kernel documents.
        unsafe {
            plan.launch(kernel, config, (x.packed(), panel.w.weights(), gemm.y, gemm.schedule))
        };
        gemm.plan_reduce(plan);
        Ok(())
    })
}

fn plan_wgmma<D: Decoder>(plan: &mut Plan<'_>, operands: &Operands) -> Result<()> {
    let fragments = wgmma_fragments(operands);
    let kernel = match fragments {
        4 => gemm_wgmma::<D, 4>(),
        8 => gemm_wgmma::<D, 8>(),
        12 => gemm_wgmma::<D, 12>(),
        _ => gemm_wgmma::<D, 16>(),
    };
    plan_on_rings(plan, operands, kernel, false)
}

fn plan_float<T: Decoder>(plan: &mut Plan<'_>, operands: &Operands) -> Result<()> {
    plan_on_rings(plan, operands, gemm_wgmma_float::<T>(), true)
}

fn wgmma_fragments(operands: &Operands) -> u32 {
    tile_choice::fragments(operands.x.count as u32, &[4, 8, 12, 16])
}

type OnRings<D> = Kernel<(PackedOrMapped<Operand<D>>, Weights<D, Tiled>, GemmEpilogue, StreamK)>;

/// If the `kernel` is the one for floats, it has a ring of its own, and can use clusters.
fn plan_on_rings<D: Decoder>(
    plan: &mut Plan<'_>,
    operands: &Operands,
    kernel: OnRings<D>,
    is_for_floats: bool,
) -> Result<()> {
    let (fragments, step) = (wgmma_fragments(operands), rings::step_size::<D>());
    let least_groups = wgmma::WARPGROUP_GROUPS;
    let sizes = (8..=rings::ROW_GROUPS).rev().step_by(least_groups as usize);
    let tiles = Vec::from_iter(sizes.map(|row_groups| Tile {
        row_groups,
        fragments,
        step,
        step_bytes: group_bytes::<D>(step),
        least_groups,
    }));
    let operand_type = if D::Operand::IS_BF16 { DType::BF16 } else { DType::F16 };
    let (x, factors) = if !D::EVENS_FIRST && operands.x.dtype == operand_type {
        let map = plan.device.tensor_map_of(&operands.x, fragments * FRAGMENT_TOKENS)?.global();
        let packed = Packed { start: Global::default(), columns: 0, fragments };
        (PackedOrMapped { packed, map }, Global::default())
    } else {
        let x = PackedActivations::plan::<D>(plan, operands, fragments)?;
        (PackedOrMapped { packed: x.packed(), map: TensorMap::default() }, x.factors.global())
    };
    for_each_matrix(plan, operands, &|plan, panel| {
        let gemm = Gemm::new(plan, panel, &tiles, 1, factors)?;
        let StreamK { row_groups, cohorts, .. } = gemm.schedule;
        let shared_bytes = if is_for_floats {
            float::shared_bytes(row_groups)
        } else {
            rings::shared_bytes::<D>(fragments, row_groups)
        };
        let config = gemm.config(panel, wgmma::THREADS, shared_bytes);
        // Pairs can have every multiprocessor of a card, which larger clusters can't.
        let config = if is_for_floats && cohorts.is_multiple_of(2) {
            config.cluster((1, 2))
        } else {
            config
        };
        // SAFETY: as for `gemm_mma`.
        unsafe { plan.launch(kernel, config, (x, panel.w.weights(), gemm.y, gemm.schedule)) };
        gemm.plan_reduce(plan);
        Ok(())
    })
}

/// A GEMM takes one matrix. So a second one gets a launch of its own, which finds the first one's result in `y` as its gate.
/// Both read the same packed activations.
fn for_each_matrix(
    plan: &mut Plan<'_>,
    operands: &Operands,
    multiply: &dyn Fn(&mut Plan<'_>, &Operands) -> Result<()>,
) -> Result<()> {
    plan.scope(|plan| for_each_panel(plan, operands, multiply))?;
    let Some(up) = &operands.fused.up else { return Ok(()) };
    let y = operands.y.as_its_own_gate();
    for_each_panel(plan, &Operands { w: up.clone(), y, ..operands.clone() }, multiply)
}

/// What the `pack` kernel leaves in scratch memory.
struct PackedActivations {
    tiles: Region,
    factors: Region,
    columns: u32,
    fragments: u32,
}

impl PackedActivations {
    fn plan<D: Decoder>(plan: &mut Plan<'_>, operands: &Operands, fragments: u32) -> Result<Self> {
        let (tokens, columns) = (operands.x.count, operands.x.columns as u32);
        let tile_tokens = (fragments * FRAGMENT_TOKENS) as usize;
        let packed = Self {
            tiles: plan.scratch(tokens.div_ceil(tile_tokens) * tile_bytes(columns, fragments))?,
            factors: plan.scratch(tokens.next_multiple_of(tile_tokens) * size_of::<f32>())?,
            columns,
            fragments,
        };
        let order = Order::new::<D>(staging::scale(&operands.w));
        if D::Operand::IS_BF16 {
            packed.launch(plan, (pack::<bf16>(), norm_and_pack::<bf16>()), operands, order);
        } else {
            packed.launch(plan, (pack::<f16>(), norm_and_pack::<f16>()), operands, order);
        }
        Ok(packed)
    }

    fn launch<T: Element + Send + Sync>(
        &self,
        plan: &mut Plan<'_>,
        (pack, norm_and_pack): PackKernels<T>,
        operands: &Operands,
        order: Order,
    ) {
        let (x, columns, fragments) = (operands.activations(), self.columns, self.fragments);
        let norm = operands.fused.for_kernel().norm;
        let config = LaunchConfig::new(x.tokens(), pack::threads(columns)).overlapping();
        let packed = Packed { start: self.tiles.global_mut(), columns, fragments };
        let factors = self.factors.global_mut();
        // SAFETY: the activations are aligned and whole chunks, and both outputs have room for whole tiles of them.
        unsafe {
            if norm.is_present() {
                plan.launch(norm_and_pack, config, (x, packed, factors, order, norm));
            } else {
                plan.launch(pack, config, (x, packed, factors, order));
            }
        }
    }

    fn packed<T: Element>(&self) -> Packed<T> {
        Packed { start: self.tiles.global(), columns: self.columns, fragments: self.fragments }
    }
}

/// Without a norm, and with one.
type PackKernels<T> = (
    Kernel<(Activations, Packed<T, Output>, GlobalMut<f32>, Order)>,
    Kernel<(Activations, Packed<T, Output>, GlobalMut<f32>, Order, RmsNorm)>,
);

/// A GEMM's schedule, with the grid and the epilogue that it needs.
pub struct Gemm {
    pub schedule: StreamK,
    pub y: GemmEpilogue,
    grid: (u32, u32),
}

impl Gemm {
    /// For a kernel of which a multiprocessor runs `blocks_at_once`, and tokens that may have `factors`.
    pub fn new(
        plan: &mut Plan<'_>,
        operands: &Operands,
        tiles: &[Tile],
        blocks_at_once: u32,
        factors: Global<f32>,
    ) -> Result<Self> {
        let at_once = blocks_at_once * plan.device.multiprocessors();
        let Tiling { schedule, grid, .. } = tile_choice::fastest(operands.shape(), tiles, at_once)?;
        let partials = plan.scratch(schedule.partial_sums() * size_of::<f32>())?.global_mut();
        let (y, common_factor) = (operands.y.epilogue(), operands.w.scale);
        Ok(Self {
            schedule,
            y: GemmEpilogue { y, usual: UsualEpilogue::of(y), partials, factors, common_factor },
            grid,
        })
    }

    pub fn config(&self, operands: &Operands, threads: u32, shared_bytes: u32) -> LaunchConfig {
        operands
            .w
            .overlapping_if_safe(LaunchConfig::new(self.grid, threads).shared_bytes(shared_bytes))
    }

    fn plan_reduce(&self, plan: &mut Plan<'_>) {
        let StreamK { row_groups, cohorts, fragments, split_tiles, .. } = self.schedule;
        if split_tiles > 0 {
            let blocks_per_fragment = (row_groups * warp::SIZE).div_ceil(reduce::THREADS);
            let grid = (blocks_per_fragment, cohorts * fragments, split_tiles);
            let config = LaunchConfig::new(grid, reduce::THREADS).overlapping();
            // SAFETY: these are the GEMM's own arguments, and the launch has the shape that the kernel documents.
            unsafe { plan.launch(reduce::reduce(), config, (self.y, self.schedule)) };
        }
    }
}
