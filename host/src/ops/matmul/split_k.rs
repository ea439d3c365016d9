//! The launch of `gemv-mma`: how K is cut into slices, and how the rest fits in shared memory.

use kernels::divisor::Divisor;
use kernels::formats::fragments::Decoder;
use kernels::formats::layout::GROUP_ROWS;
use kernels::matmul::FRAGMENT_TOKENS;
use kernels::matmul::epilogue::split_k::{Partials, group_bytes, partial_bytes};
use kernels::matmul::mma::gemv::{gemv_mma, shared_bytes, tile_bytes, tile_columns};
use kernels::matmul::prologue::staged::{MOST_TOKENS, THREAD_VALUES, pitch};
use kernels::matmul::schedule::gemv::MAX_WARPS;
use kernels::matmul::schedule::split_k::SplitK;
use simt::{LaunchConfig, Tier, warp};

use super::gemv_grid::{STATIC_SHARED_BYTES, exclusive_bytes};
use super::operands::Operands;
use super::staging::for_each_panel;
use crate::Result;
use crate::device::Plan;
use crate::ops::blocks_for;
use crate::tune::knob;

pub fn plan<D: Decoder>(plan: &mut Plan<'_>, operands: &Operands) -> Result<()> {
    let tokens = operands.x.count.next_power_of_two().min(MOST_TOKENS as usize) as u32;
    let fragments = tokens.div_ceil(FRAGMENT_TOKENS);
    let kernel = if fragments == 1 { gemv_mma::<D, 1>() } else { gemv_mma::<D, 2>() };
    let block = Block { tokens, fragments, tile_columns: tile_columns::<D>(), tile_bytes: tile_bytes::<D>() };
    for_each_panel(plan, operands, &|plan, panel| {
        panel.within_grid(tokens).try_for_each(|part| {
            plan.scope(|plan| {
                let (config, schedule, partials) = block.lay_out(plan, &part)?;
                let (x, y, fusion) = (part.activations(), part.y.epilogue(), part.fused.for_kernel());
                // SAFETY: the operands are of the kernel's types and aligned as it needs, the scratch memory was sized for
                // the schedule, and the launch has the shape that the kernel documents.
                unsafe { plan.launch(kernel, config, (x, part.w.weights(), y, fusion, schedule, partials)) };
                Ok(())
            })
        })
    })
}

/// What a thread block works with.
#[derive(Clone, Copy)]
struct Block {
    tokens: u32,
    fragments: u32,
    tile_columns: u32,
    tile_bytes: u32,
}

impl Block {
    fn lay_out(self, plan: &mut Plan<'_>, operands: &Operands) -> Result<(LaunchConfig, SplitK, Partials)> {
        let (tier, [m, ..]) = (plan.tier(), operands.shape());
        let warps = if tier == Tier::Sm90a { MAX_WARPS } else { MAX_WARPS / 2 };
        let schedule = self.schedule(plan, operands, warps);
        let (slices, token_tiles) = (schedule.slices.get() as usize, m.div_ceil(self.tokens));

        let merges = if slices > 1 { schedule.row_blocks as usize * token_tiles as usize } else { 0 };
        let bytes = merges * slices * partial_bytes(schedule.most_groups, self.fragments) as usize;
        let (bytes, counters) = (plan.scratch(bytes)?.global_mut(), plan.counters(merges)?.global_mut());
        let needed: u32 = shared_bytes(self.tile_bytes, warps, self.fragments, schedule).iter().sum();
        let grid = (blocks_for(schedule.row_blocks as usize * slices, 1)?, token_tiles);
        let config = LaunchConfig::new(grid, warps * warp::SIZE).shared_bytes(needed.max(exclusive_bytes(tier, 1)));
        Ok((operands.w.overlapping_if_safe(config), schedule, Partials { bytes, counters }))
    }

    fn schedule(self, plan: &Plan<'_>, operands: &Operands, warps: u32) -> SplitK {
        /// What the sums of a block should have room for.
        const LEAST_SUM_BYTES: u32 = 4 << 10;
        let ([_, n, k], matrices) = (operands.shape(), operands.fused.matrices());
        let (tiles, groups) = (k.div_ceil(self.tile_columns), n.div_ceil(GROUP_ROWS));
        let all_bytes = plan.tier().max_shared_bytes() - STATIC_SHARED_BYTES;
        // Turing's copies aren't asynchronous.
        let stages = if plan.tier() == Tier::Sm75 { 1 } else { knob("STAGES", 2) };
        let stages = stages.min((all_bytes * 3 / 4) / (warps * self.tile_bytes));
        let beside_the_rings = all_bytes - warps * stages * self.tile_bytes;

        let in_registers = warps * warp::SIZE * THREAD_VALUES / self.tokens;
        let in_memory = ((beside_the_rings - LEAST_SUM_BYTES) / self.tokens - pitch(0)) / 2;
        let most_tiles = in_registers.min(in_memory) / self.tile_columns;
        let most_tiles = (most_tiles / knob("SPLIT", 1)).max(1);
        let slice_tiles = tiles.div_ceil(tiles.div_ceil(most_tiles));
        let (slices, slice_columns) = (tiles.div_ceil(slice_tiles), slice_tiles * self.tile_columns);

        let for_sums = beside_the_rings - self.tokens * pitch(slice_columns);
        let at_once = (plan.device.multiprocessors() / slices).max(1);
        let waves = groups.div_ceil(at_once * (for_sums / (matrices * group_bytes(self.fragments))));
        let row_blocks = groups.min(waves * at_once);
        let (slices, most_groups) = (Divisor::new(slices), matrices * groups.div_ceil(row_blocks));
        SplitK { slices, slice_columns, row_blocks, most_groups, tokens: self.tokens, stages }
    }
}
