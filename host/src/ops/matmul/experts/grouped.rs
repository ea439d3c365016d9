//! Many slots: they are sorted by expert and packed, and one GEMM on tensor cores multiplies them all.

use compat::{bf16, f16};
use kernels::divisor::Divisor;
use kernels::expert_formats;
use kernels::experts::SlotTile;
use kernels::formats::fragments::{CHUNK, Decoder};
use kernels::formats::layout::GROUP_ROWS;
use kernels::matmul::FRAGMENT_TOKENS;
use kernels::matmul::epilogue::grouped::GroupedEpilogue;
use kernels::matmul::mma::gemm::{self as mma, gemm_mma_experts};
use kernels::matmul::prologue::pack::{self, Order, pack_slots};
use kernels::matmul::prologue::packed::{Packed, tile_bytes};
use kernels::matmul::schedule::grouped::Grouped;
use kernels::matmul::wgmma::gemm::{self as wgmma, gemm_wgmma_experts};
use kernels::matmul::wgmma::rings;
use kernels::rowwise::experts::group::{self, Groups};
use simt::tensor::Element;
use simt::{LaunchConfig, Tier};

use super::{Mixture, Operands};
use crate::device::{Plan, Region};
use crate::formats::dispatch_decoder;
use crate::ops::matmul::staging;
use crate::weight::Resident;
use crate::{MatmulKernel, Result};

/// A word for each must fit in a block's shared memory.
const MOST_EXPERTS: usize = 8192;
/// A chunk of all their activations is counted in 32 bits.
const MOST_SLOTS: usize = 1 << 24;

/// Whether it can multiply `mixture`, and is faster than a GEMV for each slot.
pub fn pays(plan: &Plan<'_>, mixture: &Mixture) -> bool {
    /// With fewer, its two more launches count for too much.
    const LEAST_SLOTS: usize = 32;
    let (w, slots, experts) =
        (&mixture.operands.w, mixture.choices.slots(), mixture.choices.experts);
    let (format, kernel) = (w.dtype().into(), MatmulKernel::GemmMma);
    let has_whole_tiles = w.rows.is_multiple_of(GROUP_ROWS as usize)
        && w.columns.is_multiple_of(CHUNK as usize)
        && w.columns > 0;
    let is_one_matrix = experts == 1 || mixture.expert_bytes == w.rows * w.stride;
    // A GEMM reads each expert once, and one that has to be staged three times or more.
    let slots_per_expert = if staging::is_needed(w) { 6 } else { 2 };
    kernel.supports(format)
        && plan.tier() >= kernel.tier_for(format)
        && has_whole_tiles
        && is_one_matrix
        && experts <= MOST_EXPERTS
        && (LEAST_SLOTS.max(slots_per_expert * experts)..=MOST_SLOTS).contains(&slots)
}

pub fn plan(plan: &mut Plan<'_>, mixture: &Mixture) -> Result<()> {
    type Planner = fn(&mut Plan<'_>, &Mixture) -> Result<()>;
    let planner = expert_formats!(
        dispatch_decoder!(staging::encoding(&mixture.operands.w), D => plan_as::<D> as Planner)
    );
    planner.expect("the choice has checked the format")(plan, mixture)
}

fn plan_as<D: Decoder>(plan: &mut Plan<'_>, mixture: &Mixture) -> Result<()> {
    let (tier, groups) = (plan.tier(), mixture.operands.w.rows as u32 / GROUP_ROWS);
    let (kernel, fragments, step, row_groups, threads, shared_bytes) = if tier == Tier::Sm90a {
        let fragments = wgmma::EXPERT_FRAGMENTS as u32;
        let row_groups = [rings::ROW_GROUPS, 12, 8]
            .into_iter()
            .min_by_key(|&size| groups.next_multiple_of(size));
        let row_groups = row_groups.expect("there are sizes");
        (
            gemm_wgmma_experts::<D>(),
            fragments,
            rings::step_size::<D>(),
            row_groups,
            wgmma::THREADS,
            rings::shared_bytes::<D>(fragments, row_groups),
        )
    } else {
        let fragments = mma::EXPERT_FRAGMENTS as u32;
        (
            gemm_mma_experts::<D>(),
            fragments,
            D::STEP,
            mma::ROW_GROUPS,
            mma::THREADS,
            mma::shared_bytes::<D>(fragments, tier),
        )
    };
    let sorted = Sorted::plan::<D>(plan, mixture, fragments * FRAGMENT_TOKENS)?;
    // It reads nothing before the previous kernel has ended.
    let config = LaunchConfig::new(plan.device.multiprocessors(), threads)
        .shared_bytes(shared_bytes)
        .overlapping();

    for operands in mixture.one_by_one() {
        let n = operands.w.rows;
        let all = Resident { rows: mixture.choices.experts * n, ..operands.w.clone() };
        plan.scope(|plan| {
            staging::stage(plan, &all, n, &|plan, panel| {
                let (first_expert, y) =
                    ((panel.first_row / n) as u32, panel.with_flags(&operands.y));
                let schedule = Grouped {
                    slot_tiles: sorted.tiles.global(),
                    first_tiles: sorted.first_tiles.global(),
                    first_expert,
                    end_expert: first_expert + (panel.w.rows / n) as u32,
                    row_groups,
                    row_tiles: Divisor::new(groups.div_ceil(row_groups)),
                    steps: sorted.columns.div_ceil(step),
                };
                let epilogue = GroupedEpilogue {
                    y: y.epilogue(),
                    slots: sorted.slots.global(),
                    factors: sorted.factors.global(),
                };
                let x = Packed {
                    start: sorted.packed.global(),
                    columns: sorted.columns,
                    fragments: sorted.fragments,
                };
                // SAFETY: the tiles are those of these slots, and name only the experts that there are. The packed activations
                // go on for a whole tile past the last, and the launch has the shape that the kernel documents.
                unsafe {
                    plan.launch(
                        kernel,
                        config,
                        (x, Resident { rows: n, ..panel.w.clone() }.weights(), epilogue, schedule),
                    )
                };
                panel.plan_wide_range(
                    plan,
                    &Operands { y, ..operands.clone() },
                    mixture.choices.for_kernel(),
                    first_expert,
                );
                Ok(())
            })
        })?;
    }
    Ok(())
}

/// What `group` and `pack_slots` leave in scratch memory.
struct Sorted {
    slots: Region,
    tiles: Region,
    first_tiles: Region,
    packed: Region,
    factors: Region,
    columns: u32,
    /// Those of all places together.
    fragments: u32,
}

impl Sorted {
    fn plan<D: Decoder>(plan: &mut Plan<'_>, mixture: &Mixture, tile_slots: u32) -> Result<Self> {
        const WORD: usize = size_of::<u32>();
        let (operands, slots, experts) =
            (&mixture.operands, mixture.choices.slots(), mixture.choices.experts);
        let most_places = slots + experts * (SlotTile::PLACES as usize - 1) + tile_slots as usize;
        let (columns, fragments) =
            (operands.w.columns as u32, (most_places as u32).div_ceil(FRAGMENT_TOKENS));
        let places = plan.scratch(slots * WORD)?;
        let sorted = Self {
            slots: plan.scratch(most_places * WORD)?,
            tiles: plan.scratch((slots / tile_slots as usize + experts) * size_of::<SlotTile>())?,
            first_tiles: plan.scratch((experts + 1) * WORD)?,
            packed: plan.scratch(tile_bytes(columns, fragments))?,
            factors: plan.scratch(most_places * WORD)?,
            columns,
            fragments,
        };

        let groups = Groups {
            places: places.global_mut(),
            slots: sorted.slots.global_mut(),
            tiles: sorted.tiles.global_mut(),
            first_tiles: sorted.first_tiles.global_mut(),
        };
        let config = LaunchConfig::new(1, group::THREADS)
            .shared_bytes((experts * WORD) as u32)
            .overlapping();
        // SAFETY: there is room for the places and the tiles of any choice.
        unsafe {
            plan.launch(group::group(), config, (mixture.choices.for_kernel(), groups, tile_slots))
        };

        let config = LaunchConfig::new(slots as u32, pack::threads(columns)).overlapping();
        let order = Order::new::<D>(staging::scale(&operands.w));
        macro_rules! pack_as {
            ($float:ty) => {{
                let packed = Packed { start: sorted.packed.global_mut(), columns, fragments };
                let (factors, choices) = (sorted.factors.global_mut(), mixture.choices.for_kernel());
                let arguments = (operands.activations(), packed, factors, order, choices, places.global(), operands.y.epilogue());
                // SAFETY: the activations are aligned and whole chunks, and both outputs have room for every place.
                unsafe { plan.launch(pack_slots::<$float>(), config, arguments) }
            }};
        }
        if D::Operand::IS_BF16 {
            pack_as!(bf16)
        } else {
            pack_as!(f16)
        }
        Ok(sorted)
    }
}
