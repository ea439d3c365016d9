//! The types that C passes, and what the library has for them.

use std::ffi::c_void;

use host::{DType, Device, Error, Result};

/// A `CUstream`, which is the same as a `cudaStream_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Stream(pub *mut c_void);

enumerations! {
    /// What a call returns. Later releases may add causes.
    enum Status as "qgemm_status" {
        OK = 0,
        /// An argument is wrong, or the output overlaps an input.
        INVALID = 1,
        /// The shapes don't fit together, or memory is misaligned.
        SHAPE = 2,
        /// The op doesn't take such a type.
        UNSUPPORTED = 3,
        OUT_OF_MEMORY = 4,
        /// There is no usable GPU, or its driver is too old.
        NO_GPU = 5,
        /// CUDA reported an error.
        DRIVER = 6,
        /// A bug in qgemm.
        INTERNAL = 7,
    }

    /// ggml's own ids, so a `ggml_type` can be passed.
    enum Type as "qgemm_type" {
        F32 = DType::F32 as i32,
        F16 = DType::F16 as i32,
        BF16 = DType::BF16 as i32,
        I32 = DType::I32 as i32,
        I64 = DType::I64 as i32,
        Q4_0 = DType::Q4_0 as i32,
        Q4_1 = DType::Q4_1 as i32,
        Q5_0 = DType::Q5_0 as i32,
        Q5_1 = DType::Q5_1 as i32,
        Q8_0 = DType::Q8_0 as i32,
        Q8_1 = DType::Q8_1 as i32,
        Q4_K = DType::Q4_K as i32,
        Q5_K = DType::Q5_K as i32,
        Q6_K = DType::Q6_K as i32,
    }

    /// A function of one value.
    enum Activation as "qgemm_activation" {
        NONE = 0,
        RELU = 1,
        SILU = 2,
        /// The exact one: ggml's GELU_ERF.
        GELU = 3,
        /// GPT-2's approximation: ggml's GELU.
        GELU_TANH = 4,
    }
}

structs! {
    /// Values in device memory, described as in a ggml_tensor: the fastest dimension comes first.
    struct Tensor as "qgemm_tensor" {
        /// The first value.
        data: *mut c_void,
        /// Of the values.
        r#type: Type,
        /// The extents, with 1 for a dimension that isn't there.
        ne: [i64; 4],
        /// The bytes between neighbours, or all zero if there are no gaps.
        nb: [usize; 4],
    }

    /// How RoPE turns a head, in ggml's terms.
    struct RopeOptions as "qgemm_rope_options" {
        /// The channels that turn; the rest are copied.
        n_dims: i32,
        /// Pairs are (i, i + n_dims / 2) rather than (2i, 2i + 1).
        neox: bool,
        /// Usually 10000.
        freq_base: f32,
        /// 1 leaves the frequencies as they are.
        freq_scale: f32,
        /// Multiplies the result; usually 1.
        attn_factor: f32,
        /// YaRN's strength. With 0, the next three are unused.
        ext_factor: f32,
        /// The context that the model was trained on.
        n_ctx_orig: u32,
        /// Usually 32.
        beta_fast: f32,
        /// Usually 1.
        beta_slow: f32,
    }
}

/// A `const qgemm_tensor *`.
pub type Operand<'a> = Option<&'a Tensor>;

impl Status {
    pub fn of(error: &Error) -> Self {
        match error {
            Error::Invalid(_) => Self::INVALID,
            Error::Shape(_) => Self::SHAPE,
            Error::Unsupported(_) => Self::UNSUPPORTED,
            Error::OutOfMemory { .. } => Self::OUT_OF_MEMORY,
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

/// A device, for the length of a call whose pointers are all to its memory.
#[derive(Clone, Copy)]
pub struct Caller<'a>(&'a Device);

impl<'a> Caller<'a> {
    /// # Safety
    ///
    /// Each pointer that it is given must be null, or to as much of the device's memory as is described.
    pub unsafe fn new(device: &'a Device) -> Self {
        Self(device)
    }

    /// An array without gaps. Its extents are C's, slowest first.
    pub fn array<T>(
        self,
        data: *const T,
        dtype: DType,
        extents: &[i64],
        name: &str,
    ) -> Result<host::Tensor> {
        self.view(data.cast(), dtype, extents, None, name)
    }

    pub fn tensor(self, operand: Operand<'_>, name: &str) -> Result<host::Tensor> {
        self.optional(operand, name)?.ok_or_else(|| Error::Invalid(format!("{name} is NULL")))
    }

    pub fn optional(self, operand: Operand<'_>, name: &str) -> Result<Option<host::Tensor>> {
        let Some(&Tensor { data, r#type: Type(id), mut ne, mut nb }) = operand else {
            return Ok(None);
        };
        let unknown =
            || Error::Unsupported(format!("{name} has type {id}, which is none of ggml's"));
        let dtype = DType::from_id(id.cast_unsigned()).ok_or_else(unknown)?;
        ne.reverse();
        nb.reverse();
        self.view(data, dtype, &ne, (nb != [0; 4]).then_some(&nb), name).map(Some)
    }

    fn view(
        self,
        data: *const c_void,
        dtype: DType,
        extents: &[i64],
        strides: Option<&[usize]>,
        name: &str,
    ) -> Result<host::Tensor> {
        /// Past any address, so that a view's own size is the only limit.
        const END: usize = 1 << 57;
        let shape: std::result::Result<Vec<_>, _> =
            extents.iter().map(|&extent| usize::try_from(extent)).collect();
        let shape = shape.map_err(|_| Error::Shape(format!("{name} has a negative extent")))?;
        let room = if shape.contains(&0) { 0 } else { END.saturating_sub(data.addr()) };
        if data.is_null() && room > 0 {
            return Err(Error::Invalid(format!("the data of {name} is NULL")));
        }
        // SAFETY: nothing outside the view is touched, and whoever made `self` vouches for that much.
        let memory = unsafe { self.0.borrow_memory(data.expose_provenance(), room) }?;
        memory
            .view(0, dtype, &shape, strides)
            .map_err(|error| Error::Shape(format!("{name}: {error}")))
    }
}

impl std::ops::Deref for Caller<'_> {
    type Target = Device;

    fn deref(&self) -> &Device {
        self.0
    }
}
