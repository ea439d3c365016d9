//! The types that C passes, and what the library has for them.
//!
//! Those with named values are integers rather than enums, since C may pass any other value too.

use std::ffi::{c_int, c_void};

use host::simt::sim::FaultKind;
use host::{Error, Result};

/// What a stream points to, which only CUDA knows.
pub enum CudaStream {}

/// A cudaStream_t or a CUstream. NULL is the legacy default stream.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Stream(pub *mut CudaStream);

/// What a call returns. Later releases may add causes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub struct Status(pub c_int);

impl Status {
    pub const OK: Status = Status(0);
    /// An argument is wrong, an index is outside its table, or the output overlaps an input.
    pub const INVALID: Status = Status(1);
    /// The shapes don't fit together, or memory is misaligned.
    pub const SHAPE: Status = Status(2);
    /// The op doesn't take such a type.
    pub const UNSUPPORTED: Status = Status(3);
    pub const OUT_OF_MEMORY: Status = Status(4);
    /// There is no usable GPU, its driver is too old, or the process was forked from one that used it.
    pub const NO_GPU: Status = Status(5);
    /// CUDA reported an error.
    pub const DRIVER: Status = Status(6);
    /// A bug in qgemm.
    pub const INTERNAL: Status = Status(7);
}

/// ggml's own ids, so a `ggml_type` can be passed.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub struct Type(pub c_int);

#[allow(dead_code, reason = "these are for C")]
impl Type {
    pub const F32: Type = Type(0);
    pub const F16: Type = Type(1);
    pub const BF16: Type = Type(30);
    pub const I32: Type = Type(26);
    pub const I64: Type = Type(27);
    pub const Q4_0: Type = Type(2);
    pub const Q4_1: Type = Type(3);
    pub const Q5_0: Type = Type(6);
    pub const Q5_1: Type = Type(7);
    pub const Q8_0: Type = Type(8);
    pub const Q8_1: Type = Type(9);
    pub const Q3_K: Type = Type(11);
    pub const Q4_K: Type = Type(12);
    pub const Q5_K: Type = Type(13);
    pub const Q6_K: Type = Type(14);
    pub const IQ4_NL: Type = Type(20);
    pub const IQ2_S: Type = Type(22);
    pub const MXFP4: Type = Type(39);
    pub const Q2_K: Type = Type(10);
    pub const IQ1_S: Type = Type(19);
    pub const IQ1_M: Type = Type(29);
    pub const IQ2_XXS: Type = Type(16);
    pub const IQ2_XS: Type = Type(17);
    pub const IQ3_XXS: Type = Type(18);
    pub const IQ3_S: Type = Type(21);
    pub const IQ4_XS: Type = Type(23);
    pub const TQ1_0: Type = Type(34);
    pub const TQ2_0: Type = Type(35);
    pub const NVFP4: Type = Type(40);
    pub const Q1_0: Type = Type(41);
    pub const Q2_0: Type = Type(42);
    pub const F8_E4M3: Type = Type(43);
}

/// A function of one value.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub struct Activation(pub c_int);

impl Activation {
    pub const NONE: Activation = Activation(0);
    pub const RELU: Activation = Activation(1);
    pub const SILU: Activation = Activation(2);
    /// The exact one: ggml's GELU_ERF.
    pub const GELU: Activation = Activation(3);
    /// GPT-2's approximation: ggml's GELU.
    pub const GELU_TANH: Activation = Activation(4);
}

/// Values in device memory, described as in a ggml_tensor: the fastest dimension comes first.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Tensor {
    /// The first value.
    pub data: *mut c_void,
    /// Of the values.
    pub r#type: Type,
    /// The extents, with 1 for a dimension that isn't there.
    pub ne: [i64; 4],
    /// The bytes between neighbours, or all zero if there are no gaps.
    pub nb: [usize; 4],
}

/// Weights that qgemm_repack has put in the order that kernels read fastest. Don't change its fields.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Repacked {
    /// Their memory, type and shape.
    pub tensor: Tensor,
    /// Whether any of them may lie outside the range of an f16, which makes its rows slow. No real model's do.
    pub exceeds_f16: bool,
}

/// How RoPE turns a head, in ggml's terms.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RopeOptions {
    /// The channels that turn; the rest are copied.
    pub n_dims: c_int,
    /// Pairs are (i, i + n_dims / 2) rather than (2i, 2i + 1).
    pub neox: bool,
    /// Usually 10000.
    pub freq_base: f32,
    /// 1 leaves the frequencies as they are.
    pub freq_scale: f32,
    /// Multiplies the result; usually 1.
    pub attn_factor: f32,
    /// YaRN's strength. With 0, the next three are unused.
    pub ext_factor: f32,
    /// The context that the model was trained on.
    pub n_ctx_orig: u32,
    /// Usually 32.
    pub beta_fast: f32,
    /// Usually 1.
    pub beta_slow: f32,
}

impl Status {
    pub fn of(error: &Error) -> Self {
        match error {
            Error::Invalid(_) => Self::INVALID,
            Error::Shape(_) => Self::SHAPE,
            Error::Unsupported(_) => Self::UNSUPPORTED,
            Error::OutOfMemory { .. } => Self::OUT_OF_MEMORY,
            Error::Fault(fault) if fault.kind == FaultKind::Exhausted => Self::OUT_OF_MEMORY,
            Error::NoGpu(_) | Error::OldDriver { .. } => Self::NO_GPU,
            Error::Driver { .. } => Self::DRIVER,
            _ => Self::INTERNAL,
        }
    }
}

impl Activation {
    pub fn function(self) -> Result<Option<host::Activation>> {
        Ok(Some(match self {
            Self::NONE => return Ok(None),
            Self::RELU => host::Activation::Relu,
            Self::SILU => host::Activation::Silu,
            Self::GELU => host::Activation::Gelu,
            Self::GELU_TANH => host::Activation::GeluTanh,
            Self(other) => return Err(Error::Invalid(format!("{other} is no qgemm_activation"))),
        }))
    }
}
