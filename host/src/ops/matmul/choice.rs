//! Which kernel runs a matmul, and how its work is spread over the card.

use compat::DType;
use kernels::format::SPAN;
use kernels::layout::GROUP_ROWS;
use kernels::matmul::{Problem, gemm_dp4a, gemv_dp4a};
use simt::{LaunchConfig, warp};

use super::MatmulKernel;

pub fn kernel(weights: DType, tokens: usize, rows: usize, multiprocessors: u32) -> MatmulKernel {
    if !weights.is_quantized() {
        return MatmulKernel::Float;
    }
    // The GEMM pays for a whole tile of tokens, and needs enough tiles to fill the card. The GEMV
    // always fills it, but unpacks the weights again for every eight tokens.
    let tiles = rows
        .div_ceil(gemm_dp4a::TILE_ROWS as usize)
        .saturating_mul(tokens.div_ceil(gemm_dp4a::TILE_TOKENS as usize));
    if tokens > 48 && tiles >= multiprocessors as usize / 2 {
        MatmulKernel::GemmDp4a
    } else {
        MatmulKernel::GemvDp4a
    }
}

/// The tokens that one block of the GEMV takes.
pub fn gemv_tokens(tokens: u32) -> u32 {
    tokens.min(8).next_power_of_two()
}

/// The launch of a GEMV whose blocks may have `max_threads`.
pub fn gemv_launch(problem: Problem, max_threads: u32, multiprocessors: u32) -> LaunchConfig {
    const MOST_SHARED_BYTES: u32 = 48 << 10;
    let (tokens, max_warps) = (gemv_tokens(problem.m), max_threads / warp::SIZE);
    let (groups, spans) = (problem.n.div_ceil(GROUP_ROWS), problem.k.div_ceil(SPAN));

    // The fewest warps that need no more passes along K than the most would.
    let warps = spans.div_ceil(spans.div_ceil(max_warps));
    // One full-sized block keeps a multiprocessor busy, and can leave room for the next kernel to start.
    let at_once = multiprocessors * (max_warps / warps);
    let bytes_per_group = gemv_dp4a::shared_bytes_per_group(warps, tokens);
    let waves = groups.div_ceil(at_once * (MOST_SHARED_BYTES / bytes_per_group));
    let blocks = groups.min(waves * at_once);

    let config = LaunchConfig::new((blocks, problem.m.div_ceil(tokens)), warps * warp::SIZE);
    config.shared_bytes(groups.div_ceil(blocks) * bytes_per_group).overlapping()
}
