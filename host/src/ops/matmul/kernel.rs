//! The matmul kernels that a caller can name.

use std::fmt;
use std::str::FromStr;

use compat::DType;

use crate::{Error, Result, Tier, WEIGHT_TYPES};

/// A matmul kernel. It parses from, and prints as, its [`name`](Self::name).
///
/// Each gives the product for any shape; they differ in speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MatmulKernel {
    /// `plain`: for reading, and never chosen by itself. It works on Q8_1 blocks as ggml stores them,
    /// so their f16 fields limit it: activations must stay under 8·10⁶, and with Q4_0 weights the
    /// sum of each 32 under 65520.
    Plain,
    /// `gemv-dp4a`: quantized weights, few tokens.
    GemvDp4a,
    /// `gemm-dp4a`: quantized weights, many tokens.
    GemmDp4a,
    /// `gemm-mma`: tensor cores from `sm_80` on, for repacked weights of any type but F32.
    GemmMma,
    /// `gemm-wgmma`: the same on `sm_90a`, with Hopper's own instructions.
    GemmWgmma,
    /// `float`: F32, F16 and BF16 weights.
    Float,
    /// `sgemm-naive`: the first rung of the f32 ladder. Every rung takes F32 weights only.
    SgemmNaive,
    /// `sgemm-coalesced`: the second rung.
    SgemmCoalesced,
    /// `sgemm-tiled`: the third rung.
    SgemmTiled,
    /// `sgemm-registers`: the fourth rung.
    SgemmRegisters,
    /// `sgemm-pipelined`: the top rung, which is chosen for F32 weights and many tokens.
    SgemmPipelined,
}

impl MatmulKernel {
    /// Every kernel, simplest first.
    pub const ALL: &[Self] = &[
        Self::Plain,
        Self::GemvDp4a,
        Self::GemmDp4a,
        Self::GemmMma,
        Self::GemmWgmma,
        Self::Float,
        Self::SgemmNaive,
        Self::SgemmCoalesced,
        Self::SgemmTiled,
        Self::SgemmRegisters,
        Self::SgemmPipelined,
    ];

    /// What the command line calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::GemvDp4a => "gemv-dp4a",
            Self::GemmDp4a => "gemm-dp4a",
            Self::GemmMma => "gemm-mma",
            Self::GemmWgmma => "gemm-wgmma",
            Self::Float => "float",
            Self::SgemmNaive => "sgemm-naive",
            Self::SgemmCoalesced => "sgemm-coalesced",
            Self::SgemmTiled => "sgemm-tiled",
            Self::SgemmRegisters => "sgemm-registers",
            Self::SgemmPipelined => "sgemm-pipelined",
        }
    }

    /// Its idea, in one line.
    pub fn summary(self) -> &'static str {
        match self {
            Self::Plain => "a thread per output, written as the formula reads",
            Self::GemvDp4a => "dp4a at the speed of memory, for 1 to 8 tokens at a time",
            Self::GemmDp4a => "dp4a on tiles in shared memory, for many tokens",
            Self::GemmMma => {
                "decode to f16 in registers, for tensor cores fed by asynchronous copies"
            }
            Self::GemmWgmma => "producer and consumer warps, with Hopper's TMA and wgmma",
            Self::Float => "a warp per row of unquantized weights",
            Self::SgemmNaive => "f32 ladder: a thread per output",
            Self::SgemmCoalesced => "f32 ladder: neighbouring lanes read neighbouring addresses",
            Self::SgemmTiled => "f32 ladder: tiles in shared memory",
            Self::SgemmRegisters => "f32 ladder: a tile of outputs in each thread's registers",
            Self::SgemmPipelined => "f32 ladder: 16-byte loads, a step ahead of the arithmetic",
        }
    }

    /// Whether it takes weights of this type.
    pub fn supports(self, weights: DType) -> bool {
        WEIGHT_TYPES.contains(&weights)
            && match self {
                Self::Plain | Self::GemvDp4a | Self::GemmDp4a => weights.is_quantized(),
                Self::GemmMma | Self::GemmWgmma => weights != DType::F32,
                Self::Float => !weights.is_quantized(),
                Self::SgemmNaive
                | Self::SgemmCoalesced
                | Self::SgemmTiled
                | Self::SgemmRegisters
                | Self::SgemmPipelined => weights == DType::F32,
            }
    }

    /// The lowest tier that has it.
    pub fn tier(self) -> Tier {
        match self {
            Self::GemmMma => Tier::Sm80,
            Self::GemmWgmma => Tier::Sm90a,
            _ => Tier::Sm75,
        }
    }

    pub(super) fn uses_tensor_cores(self) -> bool {
        matches!(self, Self::GemmMma | Self::GemmWgmma)
    }

    /// The one type of activations that it reads, unless it reads both.
    pub(super) fn needed_activations(self) -> Option<DType> {
        match self {
            Self::Plain => Some(DType::Q8_1),
            Self::Float
            | Self::SgemmNaive
            | Self::SgemmCoalesced
            | Self::SgemmTiled
            | Self::SgemmRegisters
            | Self::SgemmPipelined => Some(DType::F32),
            _ => None,
        }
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
        Self::ALL
            .iter()
            .copied()
            .find(|kernel| kernel.name().eq_ignore_ascii_case(name))
            .ok_or_else(|| {
                let names: Vec<_> = Self::ALL.iter().map(|kernel| kernel.name()).collect();
                Error::Invalid(format!(
                    "{name:?} is not a kernel; the choices are {}",
                    names.join(", ")
                ))
            })
    }
}
