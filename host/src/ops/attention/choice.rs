//! Which kernel runs an attention, and how its keys are spread over the card.

use kernels::attention::rows::{BlockRows, M_TILE};
use kernels::attention::{Problem, flash, split_kv};

use super::{AttentionKernel, Operands};

/// The fastest kernel, given whether each one `can_run`.
pub fn kernel(
    operands: &Operands,
    multiprocessors: u32,
    can_run: impl Fn(AttentionKernel) -> bool,
) -> AttentionKernel {
    use AttentionKernel::{FlashMma, FlashWgmma, Plain, SplitKv};
    /// About how many times as long a row takes in `split-kv` as in a flash kernel.
    const SPLIT_COST: usize = 6;
    let ([batches, heads, tokens, size], kv_heads) = (operands.q.shape, operands.k.shape[1]);
    let rows = tokens * heads / kv_heads.max(1);
    let flash_blocks = batches * kv_heads * rows.div_ceil(flash::height(size as u32) as usize);
    let has_few_queries =
        rows <= M_TILE as usize || flash_blocks <= multiprocessors as usize / SPLIT_COST;
    let preferred = if has_few_queries { &[SplitKv][..] } else { &[FlashWgmma, FlashMma] };
    preferred.iter().copied().find(|&kernel| can_run(kernel)).unwrap_or(Plain)
}

/// How many blocks of `split-kv` divide the keys of an M tile, if all of them are in use.
pub fn splits(problem: &Problem, multiprocessors: u32) -> u32 {
    /// Each has one tile under way, and it takes two to keep memory busy.
    const BLOCKS_PER_MULTIPROCESSOR: u32 = 2;
    /// One block merges them all, while the card waits.
    const MOST: u32 = 128;
    // Whole sixteens of blocks tend to give whole rounds of the merge.
    let at_once = BLOCKS_PER_MULTIPROCESSOR * multiprocessors / 16 * 16;
    let tiles = problem.keys.div_ceil(split_kv::tile_keys(problem.key_size));
    (at_once / BlockRows::blocks(problem, M_TILE)).min(tiles).clamp(1, MOST)
}
