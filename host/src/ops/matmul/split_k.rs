//! The launch of `gemv-mma`: how K is cut into slices, and how the rest fits in shared memory.

use kernels::divisor::Divisor;
use kernels::formats::fragments::Decoder;
use kernels::formats::layout::GROUP_ROWS;
use kernels::matmul::FRAGMENT_TOKENS;
use kernels::matmul::epilogue::split_k::{Partials, group_bytes, partial_bytes};
use kernels::matmul::mma::gemv::{gemv_mma, shared_bytes, tile_bytes, tile_columns};
use kernels::matmul::prologue::staged::{MOST_PIECES, PIECE, pitch};
use kernels::matmul::schedule::gemv::MAX_WARPS;
use kernels::matmul::schedule::split_k::SplitK;
use simt::{LaunchConfig, Tier, warp};

use super::gemv_grid::exclusive_bytes;
use super::operands::Operands;
use super::staging::for_each_panel;
use crate::Result;
use crate::device::Plan;
use crate::ops::blocks_for;

pub fn plan<D: Decoder>(plan: &mut Plan<'_>, operands: &Operands) -> Result<()> {
    // Older cards have no shared memory for more.
    let warps = if plan.tier() == Tier::Sm90a { MAX_WARPS } else { MAX_WARPS / 2 };
    let tokens = operands.x.count.next_power_of_two().min(MOST_PIECES as usize) as u32;
    let fragments = tokens.div_ceil(FRAGMENT_TOKENS);
    let kernel = if fragments == 1 { gemv_mma::<D, 1>() } else { gemv_mma::<D, 2>() };
    let block = Block {
        warps,
        tokens,
        fragments,
        tile_columns: tile_columns::<D>(),
        tile_bytes: tile_bytes::<D>(),
    };
    let plan_part = |plan: &mut Plan<'_>, part: &Operands| {
        let schedule = block.schedule(plan, part);
        let shared_bytes = shared_bytes::<D>(warps, fragments, schedule).iter().sum();
        let (config, partials) = block.lay_out(plan, part, schedule, shared_bytes)?;
        let arguments = (
            part.activations(),
            part.w.weights(),
            part.y.epilogue(),
            part.fused.for_kernel(),
            schedule,
            partials,
        );
        // SAFETY: the operands are of the kernel's types and aligned as it needs, the scratch memory was sized for the
        // schedule, and the launch has the shape that the kernel documents.
        unsafe { plan.launch(kernel, config, arguments) };
        Ok(())
    };
    for_each_panel(plan, operands, &|plan, panel| {
        panel.within_grid(tokens).try_for_each(|part| plan.scope(|plan| plan_part(plan, &part)))
    })
}

/// What a thread block works with.
#[derive(Clone, Copy)]
struct Block {
    warps: u32,
    tokens: u32,
    fragments: u32,
    tile_columns: u32,
    tile_bytes: u32,
}

impl Block {
    fn schedule(self, plan: &Plan<'_>, operands: &Operands) -> SplitK {
        /// What the sums of a block should have room for.
        const LEAST_SUM_BYTES: u32 = 4 << 10;
        let ([_, n, k], matrices) = (operands.shape(), operands.fused.matrices());
        let (tiles, groups) = (k.div_ceil(self.tile_columns), n.div_ceil(GROUP_ROWS));
        let all_bytes = plan.tier().dynamic_shared_room();
        // Turing's copies aren't asynchronous.
        let stages = if plan.tier() == Tier::Sm75 { 1 } else { 2 };
        let beside_the_rings = all_bytes - self.warps * stages * self.tile_bytes;

        let pieces = if operands.fused.norm.is_some() { 1 } else { MOST_PIECES / self.tokens };
        let fits = |&tiles: &u32| {
            self.tokens * pitch(tiles * self.tile_columns) + LEAST_SUM_BYTES <= beside_the_rings
        };
        let most_tiles = (1..=pieces * PIECE / self.tile_columns)
            .rev()
            .find(fits)
            .expect("one tile fits on every card");
        let slice_tiles = tiles.div_ceil(tiles.div_ceil(most_tiles));
        let slices = tiles.div_ceil(slice_tiles);

        let for_sums = beside_the_rings - self.tokens * pitch(slice_tiles * self.tile_columns);
        let at_once = (plan.device.multiprocessors() / slices).max(1);
        let waves =
            groups.div_ceil(at_once * (for_sums / (matrices * group_bytes(self.fragments))));
        let row_blocks = groups.min(waves * at_once);
        let most_groups = matrices * groups.div_ceil(row_blocks);
        let stripe = (most_groups * slice_tiles).div_ceil(self.warps);
        let [slices, slice_tiles, stripe, row_blocks] =
            [slices, slice_tiles, stripe, row_blocks].map(Divisor::new);
        SplitK { slices, slice_tiles, stripe, row_blocks, most_groups, tokens: self.tokens, stages }
    }

    fn lay_out(
        self,
        plan: &mut Plan<'_>,
        operands: &Operands,
        schedule: SplitK,
        shared_bytes: u32,
    ) -> Result<(LaunchConfig, Partials)> {
        let [slices, row_blocks] =
            [schedule.slices, schedule.row_blocks].map(|count| count.get() as usize);
        let token_tiles = operands.x.count.div_ceil(self.tokens as usize);
        let merges = if slices > 1 { row_blocks * token_tiles } else { 0 };
        let bytes = merges * slices * partial_bytes(schedule.most_groups, self.fragments) as usize;
        let (bytes, counters) =
            (plan.scratch(bytes)?.global_mut(), plan.counters(merges)?.global_mut());
        let grid = (blocks_for(row_blocks * slices, 1)?, token_tiles as u32);
        let config = LaunchConfig::new(grid, self.warps * warp::SIZE)
            .shared_bytes(shared_bytes.max(exclusive_bytes(plan.tier(), 1)));
        Ok((operands.w.overlapping_if_safe(config), Partials { bytes, counters }))
    }
}
