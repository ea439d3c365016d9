//! The matmul kernels that a caller can name.

use std::fmt;
use std::str::FromStr;

use compat::DType;

use crate::formats::{COURSE_TYPES, RARE_TYPES};
use crate::{Error, Result, Tier, WEIGHT_TYPES, WeightFormat};

/// Which weights a kernel takes.
#[derive(Clone, Copy, PartialEq)]
enum Weights {
    /// The quantized types that the course's kernels are compiled for.
    CourseBlocks,
    /// Those that most models have.
    CommonBlocks,
    /// All of ggml's quantized types.
    Blocks,
    /// Those, Marlin's format, F16, BF16 and F8, repacked beforehand or on the way.
    Decoded,
    Floats,
    F32,
    PlainMarlin,
    InterleavedMarlin,
}

/// Which activations a kernel reads as they are. Others are converted first.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Activations {
    Q8_1,
    F32,
    AlignedF16,
    AlignedF32OrQ8_1,
    AlignedFloats,
    AlignedFloatsOrQ8_1,
}

/// A row for each kernel: its name, its lowest tier, what it takes, and its idea.
macro_rules! kernels {
    ($($(#[$doc:meta])* $variant:ident: $name:literal, $tier:ident, $weights:ident, $activations:ident, $summary:literal;)*) => {
        /// A matmul kernel. It parses from, and prints as, its [`name`](Self::name).
        ///
        /// Each gives the product for any shape; they differ in speed, and three in [accuracy](Self::rounds_to_bytes).
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum MatmulKernel {
            $(#[doc = concat!("`", $name, "`: ", $summary, ".")] $(#[$doc])* $variant,)*
        }

        impl MatmulKernel {
            /// Every kernel, with the simplest of each family first.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// What the command line calls it.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Its idea, in one line.
            pub fn summary(self) -> &'static str {
                match self { $(Self::$variant => $summary,)* }
            }

            /// The lowest tier that has it.
            pub fn tier(self) -> Tier {
                match self { $(Self::$variant => Tier::$tier,)* }
            }

            fn weights(self) -> Weights {
                match self { $(Self::$variant => Weights::$weights,)* }
            }

            pub(super) fn activations(self) -> Activations {
                match self { $(Self::$variant => Activations::$activations,)* }
            }
        }
    };
}

kernels! {
    /// It works on Q8_1 blocks as ggml stores them, so their f16 fields limit it: activations must stay
    /// under 8·10⁶, and with Q4_0 weights the sum of each 32 under 65520.
    Plain: "plain", Sm75, CourseBlocks, Q8_1, "a thread per output, written as the formula reads";
    GemvDp4a: "gemv-dp4a", Sm75, CourseBlocks, AlignedFloatsOrQ8_1, "dp4a at the speed of memory, for 1 to 4 tokens at a time";
    GemmDp4a: "gemm-dp4a", Sm75, CourseBlocks, AlignedF32OrQ8_1, "dp4a on tiles in shared memory, for many tokens";
    GemvDp2a: "gemv-dp2a", Sm75, Blocks, AlignedFloats, "the dp4a GEMV with two bytes for each activation";
    GemvDirect: "gemv-direct", Sm75, CommonBlocks, AlignedFloats, "the same GEMV on tensor cores, for 4 tokens at a time";
    GemvMma: "gemv-mma", Sm75, Decoded, AlignedFloats, "tensor cores in one launch, with up to 16 tokens in shared memory";
    GemmMma: "gemm-mma", Sm75, Decoded, AlignedFloatsOrQ8_1, "decode to f16 in registers, for tensor cores fed by asynchronous copies";
    GemmWgmma: "gemm-wgmma", Sm90a, Decoded, AlignedFloatsOrQ8_1, "producer and consumer warps, with Hopper's TMA and wgmma";
    Float: "float", Sm75, Floats, F32, "a warp per row of unquantized weights";
    SgemmNaive: "sgemm-naive", Sm75, F32, F32, "f32 ladder: a thread per output";
    SgemmCoalesced: "sgemm-coalesced", Sm75, F32, F32, "f32 ladder: neighbouring lanes read neighbouring addresses";
    SgemmTiled: "sgemm-tiled", Sm75, F32, F32, "f32 ladder: tiles in shared memory";
    SgemmStrips: "sgemm-strips", Sm75, F32, F32, "f32 ladder: a strip of outputs in each thread's registers";
    SgemmRegisters: "sgemm-registers", Sm75, F32, F32, "f32 ladder: a tile of outputs in each thread's registers";
    SgemmPipelined: "sgemm-pipelined", Sm75, F32, F32, "f32 ladder: 16-byte loads, a step ahead of the arithmetic";
    SgemmSplitK: "sgemm-split-k", Sm75, F32, F32, "few outputs of F32 weights, with K spread over lanes and warps";
    /// The weights must be within the range of an f16.
    Step1: "step1", Sm75, PlainMarlin, F32, "4-bit ladder: unpack all the weights to f16, then multiply";
    /// From this step on, activations are narrowed to f16s as they are, and must be within their range.
    Step2: "step2", Sm75, PlainMarlin, AlignedF16, "4-bit ladder: multiply as you unpack, a thread per output";
    Step3: "step3", Sm75, PlainMarlin, AlignedF16, "4-bit ladder: wide, coalesced loads";
    Step4: "step4", Sm75, PlainMarlin, AlignedF16, "4-bit ladder: whole warps on a row, shuffles, staged activations";
    Step5: "step5", Sm75, PlainMarlin, AlignedF16, "4-bit ladder: producer and consumer warps, double buffering";
    Step6: "step6", Sm75, InterleavedMarlin, AlignedF16, "4-bit ladder: Marlin's layout, free of bank conflicts";
    Step7: "step7", Sm80, InterleavedMarlin, AlignedF16, "4-bit ladder: tensor cores, an asynchronous pipeline, stripes";
}

impl MatmulKernel {
    /// Whether it takes weights in this format, or of this [`DType`].
    pub fn supports(self, format: impl Into<WeightFormat>) -> bool {
        use Weights::{
            Blocks, CommonBlocks, CourseBlocks, Decoded, F32, Floats, InterleavedMarlin,
            PlainMarlin,
        };
        let takers: &[Weights] = match format.into() {
            WeightFormat::Marlin => &[Decoded, PlainMarlin, InterleavedMarlin],
            WeightFormat::Ggml(DType::F32) => &[Floats, F32],
            WeightFormat::Ggml(DType::F16 | DType::BF16 | DType::F8_E4M3) => &[Floats, Decoded],
            WeightFormat::Ggml(dtype) if COURSE_TYPES.contains(&dtype) => {
                &[CourseBlocks, CommonBlocks, Blocks, Decoded]
            }
            WeightFormat::Ggml(dtype) if RARE_TYPES.contains(&dtype) => &[Blocks, Decoded],
            WeightFormat::Ggml(dtype) if WEIGHT_TYPES.contains(&dtype) => {
                &[CommonBlocks, Blocks, Decoded]
            }
            WeightFormat::Ggml(_) => &[],
        };
        takers.contains(&self.weights())
    }

    /// Whether it rounds activations to 8 bits, as llama.cpp does. Such a kernel runs only if it is named, or if
    /// the activations are Q8_1 already.
    pub fn rounds_to_bytes(self) -> bool {
        self.weights() == Weights::CourseBlocks
    }

    /// The lowest tier on which it takes `format`: Turing's tensor cores have no BF16.
    pub(super) fn tier_for(self, format: WeightFormat) -> Tier {
        let needs_bf16 = self.decodes_for_tensor_cores() && format == DType::BF16.into();
        self.tier().max(if needs_bf16 { Tier::Sm80 } else { Tier::Sm75 })
    }

    pub(crate) fn reads_plain_marlin(self) -> bool {
        self.weights() == Weights::PlainMarlin
    }

    /// Whether it is one of the kernels for every format that has a decoder.
    pub(super) fn decodes_for_tensor_cores(self) -> bool {
        self.weights() == Weights::Decoded
    }

    /// Whether it writes only bare f32 sums, and so leaves the rest to a kernel after it.
    pub(super) fn writes_bare_sums(self) -> bool {
        matches!(self, Self::Plain | Self::GemmDp4a)
            || self.weights() == Weights::F32 && self != Self::SgemmSplitK
    }
}

impl fmt::Display for MatmulKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for MatmulKernel {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        crate::names::parse(name, Self::ALL, "a kernel")
    }
}
