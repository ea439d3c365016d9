//! How a GEMV is spread over the card.

use kernels::formats::SUPER_BLOCK;
use kernels::formats::layout::GROUP_ROWS;
use kernels::matmul::gemv::shared_bytes_per_group;
use simt::{LaunchConfig, Tier, warp};

use super::operands::Operands;
use crate::device::Plan;

/// What a thread block of a GEMV takes, and what shared memory it needs besides that for its sums.
pub struct Needs {
    pub tokens: u32,
    pub max_warps: u32,
    pub bytes_per_warp: u32,
}

impl Needs {
    pub fn config(&self, plan: &Plan<'_>, operands: &Operands) -> LaunchConfig {
        const MOST_SUM_BYTES: u32 = 56 << 10;
        let ([m, n, k], multiprocessors) = (operands.shape(), plan.device.multiprocessors());
        let (groups, super_blocks) = (n.div_ceil(GROUP_ROWS), k.div_ceil(SUPER_BLOCK));
        // The fewest warps that need no more passes along K than the most would.
        let warps = super_blocks.div_ceil(super_blocks.div_ceil(self.max_warps));
        // One full-sized block keeps a multiprocessor busy.
        let at_once = multiprocessors * (self.max_warps / warps);
        let room = plan.tier().dynamic_shared_room() - warps * self.bytes_per_warp;
        let bytes_per_group =
            operands.fused.matrices() * shared_bytes_per_group(warps, self.tokens);
        let waves = groups.div_ceil(at_once * (room.min(MOST_SUM_BYTES) / bytes_per_group));
        let blocks = groups.min(waves * at_once);

        let shared_bytes = warps * self.bytes_per_warp + groups.div_ceil(blocks) * bytes_per_group;
        let config = LaunchConfig::new((blocks, m.div_ceil(self.tokens)), warps * warp::SIZE);
        let share = (config.grid.count().min(at_once.into()) as u32).div_ceil(multiprocessors);
        config.shared_bytes(shared_bytes.max(exclusive_bytes(plan.tier(), share)))
    }
}

/// The shared memory with which a multiprocessor has room for no more than these `blocks`.
///
/// Blocks of an overlapping launch start wherever there is room. If more fitted, some multiprocessors would get several
/// shares of the work while others got none.
pub fn exclusive_bytes(tier: Tier, blocks: u32) -> u32 {
    if tier == Tier::Sm90a { tier.max_shared_bytes() / (blocks + 1) } else { 0 }
}
