//! ggml's element types: their ids, names and block sizes.

use core::{fmt, str::FromStr};

macro_rules! dtypes {
    ($($name:ident = $id:literal, $values:literal in $bytes:literal;)*) => {
        /// One of ggml's element types.
        ///
        /// Every type that a GGUF file may hold is here, so that any file can be listed and copied.
        /// Those with a [`Block`](crate::Block) can also be decoded.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(non_camel_case_types, reason = "these are ggml's own names")]
        #[non_exhaustive]
        #[repr(u32)]
        pub enum DType {
            $(
                #[doc = concat!("Id ", $id, ": blocks of ", $values, " in ", $bytes, " bytes.")]
                $name = $id,
            )*
        }

        impl DType {
            /// Every type, in the order of ggml's ids.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The name as llama.cpp's tools spell it, such as `Q4_K`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name)),* }
            }

            /// How many values a block holds: 1 for plain numbers.
            pub const fn block_values(self) -> usize {
                match self { $(Self::$name => $values),* }
            }

            /// How many bytes a block takes.
            pub const fn block_bytes(self) -> usize {
                match self { $(Self::$name => $bytes),* }
            }
        }
    };
}

dtypes! {
    F32 = 0, 1 in 4;
    F16 = 1, 1 in 2;
    Q4_0 = 2, 32 in 18;
    Q4_1 = 3, 32 in 20;
    Q5_0 = 6, 32 in 22;
    Q5_1 = 7, 32 in 24;
    Q8_0 = 8, 32 in 34;
    Q8_1 = 9, 32 in 36;
    Q2_K = 10, 256 in 84;
    Q3_K = 11, 256 in 110;
    Q4_K = 12, 256 in 144;
    Q5_K = 13, 256 in 176;
    Q6_K = 14, 256 in 210;
    Q8_K = 15, 256 in 292;
    IQ2_XXS = 16, 256 in 66;
    IQ2_XS = 17, 256 in 74;
    IQ3_XXS = 18, 256 in 98;
    IQ1_S = 19, 256 in 50;
    IQ4_NL = 20, 32 in 18;
    IQ3_S = 21, 256 in 110;
    IQ2_S = 22, 256 in 82;
    IQ4_XS = 23, 256 in 136;
    I8 = 24, 1 in 1;
    I16 = 25, 1 in 2;
    I32 = 26, 1 in 4;
    I64 = 27, 1 in 8;
    F64 = 28, 1 in 8;
    IQ1_M = 29, 256 in 56;
    BF16 = 30, 1 in 2;
    TQ1_0 = 34, 256 in 54;
    TQ2_0 = 35, 256 in 66;
    MXFP4 = 39, 32 in 17;
    NVFP4 = 40, 64 in 36;
    Q1_0 = 41, 128 in 18;
    Q2_0 = 42, 64 in 18;
    F8_E4M3 = 43, 1 in 1;
}

impl DType {
    /// ggml's id, as GGUF files store it.
    pub const fn id(self) -> u32 {
        self as u32
    }

    /// The type with this id, unless the id is retired or unknown.
    pub fn from_id(id: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.id() == id)
    }

    /// Whether values are stored in blocks that share a scale.
    pub const fn is_quantized(self) -> bool {
        self.block_values() > 1
    }

    /// The bytes that `values` values take; `None` if they are not whole blocks, or too many.
    pub const fn bytes_for(self, values: usize) -> Option<usize> {
        if !values.is_multiple_of(self.block_values()) {
            return None;
        }
        (values / self.block_values()).checked_mul(self.block_bytes())
    }

    /// The bytes of a packed tensor whose `shape` lists the slowest dimension first; `None` if its
    /// rows are not whole blocks, or its size overflows.
    pub fn bytes_for_shape(self, shape: &[usize]) -> Option<usize> {
        let (&columns, outer) = shape.split_last().unwrap_or((&1, &[]));
        let row = self.bytes_for(columns)?;
        outer.iter().try_fold(row, |bytes, &extent| bytes.checked_mul(extent))
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Parses a type's name, in either case.
impl FromStr for DType {
    type Err = UnknownDType;

    fn from_str(name: &str) -> Result<Self, UnknownDType> {
        let named = |dtype: &Self| dtype.name().eq_ignore_ascii_case(name);
        Self::ALL.iter().copied().find(named).ok_or(UnknownDType)
    }
}

/// The error of parsing a name that no [`DType`] has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnknownDType;

impl fmt::Display for UnknownDType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("not the name of a ggml type, such as q4_0, q4_k or f16")
    }
}

impl core::error::Error for UnknownDType {}
