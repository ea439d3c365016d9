//! Which kernel runs an attention.

use kernels::attention::flash;
use kernels::attention::rows::M_TILE;

use super::{AttentionKernel, Operands};

/// The fastest kernel, given whether each one `can_run`.
pub fn kernel(
    operands: &Operands,
    multiprocessors: u32,
    can_run: impl Fn(AttentionKernel) -> bool,
) -> AttentionKernel {
    use AttentionKernel::{FlashMma, FlashPanels, FlashPingpong, FlashWgmma, Plain, SplitKv};
    /// About how many times as long a row takes in `split-kv` as in a flash kernel.
    const SPLIT_COST: usize = 6;
    let ([batches, heads, tokens, size], kv_heads) = (operands.q.shape, operands.k.shape[1]);
    let rows = tokens * heads / kv_heads.max(1);
    let flash_blocks = batches * kv_heads * rows.div_ceil(flash::height(size as u32) as usize);
    let has_few_queries =
        rows <= M_TILE as usize || flash_blocks <= multiprocessors as usize / SPLIT_COST;
    let preferred = if has_few_queries {
        &[SplitKv, FlashPanels][..]
    } else {
        &[FlashPingpong, FlashWgmma, FlashMma, FlashPanels]
    };
    preferred.iter().copied().find(|&kernel| can_run(kernel)).unwrap_or(Plain)
}
