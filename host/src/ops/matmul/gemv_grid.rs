//! How a GEMV is spread over the card.

use kernels::formats::SUPER_BLOCK;
use kernels::formats::layout::GROUP_ROWS;
use kernels::matmul::epilogue::Epilogue;
use kernels::matmul::prologue::Activations;
use simt::{LaunchConfig, warp};

use super::operands::Operands;
use crate::device::Plan;

/// What a thread block of a GEMV takes, and what shared memory it needs.
pub struct Needs<'a> {
    pub tokens: u32,
    pub max_warps: u32,
    pub bytes_per_warp: u32,
    /// For each of its row groups, given the warps.
    pub bytes_per_group: &'a dyn Fn(u32) -> u32,
    /// For all its row groups together.
    pub most_group_bytes: u32,
}

impl Needs<'_> {
    /// Has `launch` add each launch that the product takes: one, unless the tokens outgrow the grid.
    pub fn for_each_launch(
        &self,
        plan: &mut Plan<'_>,
        operands: &Operands,
        launch: &dyn Fn(&mut Plan<'_>, LaunchConfig, Activations, Epilogue),
    ) {
        for part in operands.within_grid(self.tokens) {
            let config = self.config(part.shape(), plan.device.multiprocessors());
            launch(plan, part.w.overlapping_if_safe(config), part.activations(), part.y.epilogue());
        }
    }

    fn config(&self, [m, n, k]: [u32; 3], multiprocessors: u32) -> LaunchConfig {
        let (groups, super_blocks) = (n.div_ceil(GROUP_ROWS), k.div_ceil(SUPER_BLOCK));
        // The fewest warps that need no more passes along K than the most would.
        let warps = super_blocks.div_ceil(super_blocks.div_ceil(self.max_warps));
        // One full-sized block keeps a multiprocessor busy, and can leave room for the next kernel to start.
        let at_once = multiprocessors * (self.max_warps / warps);
        let bytes_per_group = (self.bytes_per_group)(warps);
        let waves = groups.div_ceil(at_once * (self.most_group_bytes / bytes_per_group));
        let blocks = groups.min(waves * at_once);

        let shared_bytes = warps * self.bytes_per_warp + groups.div_ceil(blocks) * bytes_per_group;
        LaunchConfig::new((blocks, m.div_ceil(self.tokens)), warps * warp::SIZE)
            .shared_bytes(shared_bytes)
    }
}
