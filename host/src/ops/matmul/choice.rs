//! Which kernel runs a matmul, and how a GEMV is spread over the card.

use compat::DType;
use kernels::formats::SPAN;
use kernels::formats::fragments::OCTET;
use kernels::formats::layout::GROUP_ROWS;
use kernels::matmul::Problem;
use kernels::matmul::dp4a::gemm as gemm_dp4a;
use simt::{LaunchConfig, warp};

use super::{MatmulKernel, sgemm};
use crate::{Weight, WeightFormat};

/// The fastest kernel for `w` and activations of type `x`, given whether each one `can_run`.
pub fn kernel(
    x: DType,
    tokens: usize,
    w: &Weight,
    multiprocessors: u32,
    can_run: impl Fn(MatmulKernel) -> bool,
) -> MatmulKernel {
    use MatmulKernel::{GemmMma, GemmWgmma, GemvMma, Step4, Step7};
    let preferred: &[_] = match tokens {
        17.. => &[GemmWgmma, GemmMma],
        // With nothing to decode, all that counts is that TMA keeps memory busier.
        _ if matches!(w.format(), WeightFormat::Ggml(DType::F16 | DType::BF16)) => {
            &[GemmWgmma, GemmMma]
        }
        // It is `gemm-mma` in one launch, for activations that need no packing.
        _ if x == DType::F16 && can_run(Step7) => &[Step7],
        _ if suits_gemv_mma(tokens, w) => &[GemvMma, GemmMma],
        // With so little to multiply, `wgmma` spends more on its waits than it saves.
        _ => &[GemmMma],
    };
    let on_tensor_cores =
        preferred.iter().copied().find(|&kernel| can_run(kernel)).filter(|_| can_run(GemmMma));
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

/// Each of its blocks reads all the activations, which soon costs more than a GEMM's two extra launches.
/// A second octet of tokens pays only beside many rows of the widest codes.
fn suits_gemv_mma(tokens: usize, w: &Weight) -> bool {
    let is_heavy = w.format() == DType::Q8_0.into() && w.rows() >= 2 * w.columns();
    w.columns() <= 8192 && (tokens <= OCTET as usize || is_heavy)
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
