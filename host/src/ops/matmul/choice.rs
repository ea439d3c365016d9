//! Which kernel runs a matmul, and how its work is spread over the card.

use compat::DType;
use kernels::format::SPAN;
use kernels::layout::GROUP_ROWS;
use kernels::matmul::gemm_dp4a;
use kernels::problem::Problem;
use kernels::tensor::{OCTET, Schedule};
use simt::{LaunchConfig, warp};

use super::{MatmulKernel, sgemm};
use crate::ops::blocks_for;
use crate::{Result, Weight, WeightFormat};

/// The fastest kernel for `w`, given whether each one `can_run`.
pub fn kernel(
    w: &Weight,
    tokens: usize,
    multiprocessors: u32,
    can_run: impl Fn(MatmulKernel) -> bool,
) -> MatmulKernel {
    use MatmulKernel::{GemmMma, GemmWgmma, GemvMma, Step4};
    /// Every block of a GEMV reads all the activations, which past this many costs more than the two
    /// extra launches of a GEMM.
    const MOST_GEMV_ACTIVATIONS: usize = 1 << 17;
    let fits_gemv = tokens <= 16 && tokens.saturating_mul(w.columns()) < MOST_GEMV_ACTIVATIONS;
    // With so little to multiply, `wgmma` spends more on its waits than it saves.
    let gemms = if tokens <= 16 { &[GemmMma][..] } else { &[GemmWgmma, GemmMma] };
    let gemm = gemms.iter().copied().find(|&kernel| can_run(kernel));
    let on_tensor_cores =
        gemm.map(|gemm| if fits_gemv && can_run(GemvMma) { GemvMma } else { gemm });
    match w.format() {
        WeightFormat::Marlin if !w.is_tiled() => Step4,
        // Turing has only the GEMV, which then goes through the weights once for each 16 tokens.
        WeightFormat::Marlin => on_tensor_cores.unwrap_or(GemvMma),
        // Up to four tokens, dp4a keeps up with memory, and starts sooner.
        WeightFormat::Ggml(dtype) => on_tensor_cores
            .filter(|_| tokens > 4 || !dtype.is_quantized())
            .unwrap_or_else(|| without_tensor_cores(dtype, tokens, w.rows(), multiprocessors)),
    }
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

/// What a block of a GEMV takes, and what shared memory it needs.
pub struct Gemv<F> {
    pub tokens: u32,
    pub max_warps: u32,
    pub bytes_per_warp: u32,
    /// Given the warps.
    pub bytes_per_group: F,
    /// For all its groups together.
    pub most_group_bytes: u32,
}

impl<F: Fn(u32) -> u32> Gemv<F> {
    pub fn launch(&self, problem: Problem, multiprocessors: u32) -> LaunchConfig {
        let (groups, spans) = (problem.n.div_ceil(GROUP_ROWS), problem.k.div_ceil(SPAN));
        // The fewest warps that need no more passes along K than the most would.
        let warps = spans.div_ceil(spans.div_ceil(self.max_warps));
        // One full-sized block keeps a multiprocessor busy, and can leave room for the next kernel to start.
        let at_once = multiprocessors * (self.max_warps / warps);
        let bytes_per_group = (self.bytes_per_group)(warps);
        let waves = groups.div_ceil(at_once * (self.most_group_bytes / bytes_per_group));
        let blocks = groups.min(waves * at_once);

        let config =
            LaunchConfig::new((blocks, problem.m.div_ceil(self.tokens)), warps * warp::SIZE);
        config
            .shared_bytes(warps * self.bytes_per_warp + groups.div_ceil(blocks) * bytes_per_group)
            .overlapping()
    }
}

/// Of the `sizes` that a kernel's tiles can have, in octets of tokens, the one that takes the least time.
pub fn tile_octets(tokens: u32, sizes: &[u32]) -> u32 {
    /// Decoding a tile's weights takes about as long as multiplying them with this many octets.
    const DECODING: u32 = 5;
    let time =
        |&octets: &u32| u64::from(tokens.div_ceil(octets * OCTET)) * u64::from(octets + DECODING);
    sizes.iter().copied().min_by_key(time).expect("a kernel has a size")
}

/// What one block of a kernel on tensor cores multiplies at a time.
#[derive(Clone, Copy)]
pub struct Tile {
    pub groups: u32,
    pub octets: u32,
    /// The values along K in a step.
    pub step: u32,
}

/// The schedule for a card that runs `at_once` blocks, and the grid to launch for it.
pub fn schedule(problem: Problem, tile: Tile, at_once: u32) -> Result<(Schedule, (u32, u32))> {
    /// In values along K, what splitting has to save to pay for the reduction.
    const REDUCTION_COST: u32 = 768;
    /// And the least that is worth a block of its own.
    const SHORTEST_STRIPE: u32 = 256;
    let Tile { groups, octets, step } = tile;
    let (token_tiles, steps) = (problem.m.div_ceil(octets * OCTET), problem.k.div_ceil(step));
    let divides = |&bands: &u32| token_tiles.is_multiple_of(bands) && at_once.is_multiple_of(bands);
    let bands = [4, 3, 2].into_iter().find(divides).unwrap_or(1);
    let (token_tiles, at_once) = (token_tiles / bands, at_once / bands);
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
        bands,
        band: 0,
    };
    Ok((schedule, (schedule.whole_tiles.min(at_once).max(schedule.stripes()), bands)))
}
