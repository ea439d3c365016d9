//! Which kernel runs a matmul, and how its work is spread over the card.

use compat::DType;
use kernels::format::SPAN;
use kernels::layout::GROUP_ROWS;
use kernels::matmul::{gemm_dp4a, gemv_dp4a};
use kernels::problem::Problem;
use kernels::tensor::{OCTET, Schedule};
use simt::{LaunchConfig, warp};

use super::{MatmulKernel, sgemm};
use crate::ops::blocks_for;
use crate::{Result, Weight};

/// The fastest kernel for `w`, given whether each one `can_run`.
pub fn kernel(
    w: &Weight,
    tokens: usize,
    multiprocessors: u32,
    can_run: impl Fn(MatmulKernel) -> bool,
) -> MatmulKernel {
    use MatmulKernel::{GemmMma, GemmWgmma};
    /// Below this many weights, a matmul's time is mostly that of its launches.
    const SMALL: usize = 1 << 24;
    // The GEMV is one launch instead of three, and keeps up with memory for four tokens.
    let gemv_tokens = if w.rows() * w.columns() < SMALL { 8 } else { 4 };
    let preferred = match tokens {
        _ if w.dtype().is_quantized() && tokens <= gemv_tokens => &[][..],
        // With so little to multiply, `wgmma` spends more on its waits than it saves.
        ..=16 => &[GemmMma],
        _ => &[GemmWgmma, GemmMma],
    };
    let fallback = without_tensor_cores(w.dtype(), tokens, w.rows(), multiprocessors);
    preferred.iter().copied().find(|&kernel| can_run(kernel)).unwrap_or(fallback)
}

/// The fastest of the kernels that take any weights on any card.
pub fn without_tensor_cores(
    weights: DType,
    tokens: usize,
    rows: usize,
    multiprocessors: u32,
) -> MatmulKernel {
    if weights == DType::F32 && sgemm::pays(tokens, rows, multiprocessors) {
        return MatmulKernel::SgemmPipelined;
    }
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

/// The octets of tokens in a tile on tensor cores: the fewest that hold them all, up to `most`.
pub fn tile_octets(tokens: u32, most: u32) -> u32 {
    tokens.div_ceil(OCTET).next_power_of_two().clamp(2, most)
}

/// What one block of a kernel on tensor cores multiplies at a time.
#[derive(Clone, Copy)]
pub struct Tile {
    pub groups: u32,
    pub octets: u32,
    /// The values along K in a step.
    pub step: u32,
}

/// The schedule for a card that runs `at_once` blocks, and the blocks to launch for it.
pub fn schedule(problem: Problem, tile: Tile, at_once: u32) -> Result<(Schedule, u32)> {
    /// In values along K, what splitting has to save to pay for the reduction.
    const REDUCTION_COST: u32 = 768;
    /// And the least that is worth a block of its own.
    const SHORTEST_STRIPE: u32 = 256;
    let Tile { groups, octets, step } = tile;
    let (token_tiles, steps) = (problem.m.div_ceil(octets * OCTET), problem.k.div_ceil(step));
    let tiles =
        blocks_for(problem.n.div_ceil(groups * GROUP_ROWS) as usize * token_tiles as usize, 1)?;

    let left_over = tiles % at_once;
    let even_share = (u64::from(left_over) * u64::from(steps)).div_ceil(at_once.into()) as u32;
    let stripe = even_share.max(SHORTEST_STRIPE / step).min(steps);
    // The kernels count the steps of all stripes in 32 bits.
    let splits =
        (steps - stripe) * step >= REDUCTION_COST && at_once.checked_mul(2 * steps).is_some();
    let (split_tiles, stripe) = if splits { (left_over, stripe) } else { (0, 1) };
    let schedule = Schedule {
        groups,
        octets,
        token_tiles,
        steps,
        whole_tiles: tiles - split_tiles,
        split_tiles,
        stripe,
    };
    Ok((schedule, schedule.whole_tiles.min(at_once).max(schedule.stripes())))
}
