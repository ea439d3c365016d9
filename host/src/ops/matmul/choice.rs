//! Which kernel runs a matmul. Every choice keeps at least 16 bits of each activation that has them.

use compat::DType;
use kernels::formats::layout::GROUP_ROWS;
use kernels::matmul::float::sgemm_pipelined;
use kernels::matmul::mma::gemv_direct;
use simt::Tier;

use super::MatmulKernel;
use crate::WeightFormat;
use crate::weight::Layout;

/// All that the choice depends on.
#[derive(Clone, Copy)]
pub struct Problem {
    pub x: DType,
    pub tokens: usize,
    pub format: WeightFormat,
    pub layout: Layout,
    pub rows: usize,
    pub columns: usize,
    /// Whether it is one of a batch with several matrices of weights.
    pub is_batched: bool,
    pub tier: Tier,
    pub multiprocessors: u32,
}

impl Problem {
    /// The fastest kernel.
    pub fn kernel(self) -> MatmulKernel {
        match self.format {
            WeightFormat::Marlin if self.layout == Layout::Raw => MatmulKernel::Step4,
            WeightFormat::Marlin => self.on_tiles(),
            WeightFormat::Ggml(_) if self.tiles_pay() => self.on_tiles(),
            WeightFormat::Ggml(DType::F32) => self.on_f32s(),
            WeightFormat::Ggml(dtype) if !dtype.is_quantized() => MatmulKernel::Float,
            // These have only one byte to begin with.
            _ if self.x == DType::Q8_1 && self.can_run(MatmulKernel::GemvDp4a) => {
                MatmulKernel::GemvDp4a
            }
            // Up to two tokens, integer dot products keep up with memory, and take fewer instructions.
            _ if self.tokens <= 2 || self.format.is_rare() => MatmulKernel::GemvDp2a,
            _ => MatmulKernel::GemvDirect,
        }
    }

    fn on_f32s(self) -> MatmulKernel {
        // `float` does a whole batch in one launch. With each is how many times faster `sgemm-pipelined` is at its best.
        let (otherwise, advantage) =
            if self.is_batched { (MatmulKernel::Float, 8) } else { (MatmulKernel::SgemmSplitK, 2) };
        let side = sgemm_pipelined::TILE as usize;
        let fills_its_tiles = self.tokens.min(self.rows) > side / advantage;
        let fills_the_card = self.tokens.saturating_mul(self.rows)
            >= self.multiprocessors as usize * side * side / advantage;
        if fills_its_tiles && fills_the_card { MatmulKernel::SgemmPipelined } else { otherwise }
    }

    fn can_run(self, kernel: MatmulKernel) -> bool {
        kernel.supports(self.format) && self.tier >= kernel.tier_for(self.format)
    }

    fn has_float_weights(self) -> bool {
        matches!(self.format, WeightFormat::Ggml(dtype) if !dtype.is_quantized())
    }

    fn tiles_pay(self) -> bool {
        if !self.can_run(MatmulKernel::GemmMma) {
            false
        } else if self.layout.suits_tensor_cores(self.columns) {
            self.has_float_weights() || self.tokens > self.most_tokens_in_registers()
        } else {
            self.repacking_pays()
        }
    }

    /// `gemv-direct` narrows its tokens anew for each 4096 columns, and only wide codes leave it the time for many such passes.
    fn most_tokens_in_registers(self) -> usize {
        /// Writing f16s and reading them again takes about as long as four turns of `gemv-dp2a`.
        const BEFORE_EXPANDING: usize = 8;
        if self.format.is_rare() {
            return BEFORE_EXPANDING;
        }
        let is_wide = matches!(self.format, WeightFormat::Ggml(dtype) if 8 * dtype.block_bytes() > 6 * dtype.block_values());
        if is_wide || self.columns < 8192 { gemv_direct::TOKENS as usize } else { 2 }
    }

    /// Repacking moves the weights twice more and adds four launches, where a GEMV would read them once
    /// for every few tokens.
    fn repacking_pays(self) -> bool {
        /// With this many weights, the launches count for little.
        const LARGE: usize = 1 << 23;
        /// With fewer multiply-adds in each product, one launch of `float` for a whole batch is faster.
        const WORTH_ITS_LAUNCHES: usize = 1 << 24;
        let weights = self.rows.saturating_mul(self.columns);
        let is_small_in_a_batch =
            self.is_batched && weights.saturating_mul(self.tokens) < WORTH_ITS_LAUNCHES;
        let most_turns = if weights >= LARGE { 4 } else { 8 };
        let most_gemv_tokens = most_turns * if self.format.is_rare() { 2 } else { 4 };
        self.rows >= GROUP_ROWS as usize
            && self.tokens > most_gemv_tokens
            && !(self.has_float_weights() && is_small_in_a_batch)
    }

    /// The fastest of the kernels that bring tiled weights into shared memory.
    fn on_tiles(self) -> MatmulKernel {
        use MatmulKernel::{GemmMma, GemmWgmma, GemvMma, Step7};
        let is_huge = self.rows.saturating_mul(self.columns) > 1 << 27;
        // `gemv-mma` has fewer warps to hide the lookups of IQ4_XS behind, which tells in long rows.
        let is_slow_and_long = self.format == DType::IQ4_XS.into() && self.columns >= 8192;
        let preferred = match self.tokens {
            17.. => GemmWgmma,
            // It is `gemm-mma` in one launch, for activations that need no packing.
            _ if self.x == DType::F16 && self.can_run(Step7) => Step7,
            // The last block of `gemv-mma` would have so much to add up that a GEMM's two more launches cost less.
            9.. if is_huge && self.has_float_weights() => GemmWgmma,
            9.. if is_huge || is_slow_and_long => GemmMma,
            _ if self.x == DType::Q8_1 => GemmMma,
            _ => GemvMma,
        };
        if self.can_run(preferred) { preferred } else { GemmMma }
    }
}
