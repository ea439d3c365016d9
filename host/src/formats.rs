//! From a type that is known at run time to the block that kernels are generic over.

use compat::{Block, DType};
use kernels::{
    cache_formats, course_formats, decodable_formats, encodable_formats, float_formats,
    number_formats, rare_formats, weight_formats,
};

use crate::Error;

/// `list!(dispatch!(dtype, T => code))` runs `code` with `T` as the block of `dtype`, and gives
/// `None` if that is not on the list.
macro_rules! dispatch {
    ([$($label:ident: $block:ty),*] $dtype:expr, $alias:ident => $code:expr) => {
        $(if $dtype == <$block as compat::Block>::DTYPE {
            type $alias = $block;
            Some($code)
        } else)* {
            None
        }
    };
}

pub(crate) use dispatch;

/// The same by an [`Encoding`](kernels::formats::fragments::Encoding), for lists of decoders.
macro_rules! dispatch_decoder {
    ([$($label:ident: $decoder:ty),*] $encoding:expr, $alias:ident => $code:expr) => {
        $(if $encoding == <$decoder as kernels::formats::fragments::Decoder>::ENCODING {
            type $alias = $decoder;
            Some($code)
        } else)* {
            None
        }
    };
}

pub(crate) use dispatch_decoder;

macro_rules! dtypes {
    ([$($label:ident: $block:ty),*] $($others:expr),*) => {
        [$(<$block>::DTYPE,)* $($others),*]
    };
}

pub(crate) const FLOATS: [DType; 3] = float_formats!(dtypes!());

/// What the ops take that only move numbers about.
pub(crate) const MOVABLE: [DType; 4] = float_formats!(dtypes!(DType::I32));

pub(crate) const NUMBERS: [DType; 4] = number_formats!(dtypes!());

pub(crate) const COURSE_TYPES: &[DType] = &course_formats!(dtypes!());

pub(crate) const RARE_TYPES: &[DType] = &rare_formats!(dtypes!());

/// Those of ggml's types that a [`Weight`](crate::Weight) can have.
pub const WEIGHT_TYPES: &[DType] =
    &weight_formats!(dtypes!(NUMBERS[0], NUMBERS[1], NUMBERS[2], NUMBERS[3]));

/// The types that the keys and the values of [`Device::attention`](crate::Device::attention) can have.
pub const CACHE_TYPES: &[DType] =
    &cache_formats!(dtypes!(NUMBERS[0], NUMBERS[1], NUMBERS[2], NUMBERS[3]));

/// The types that [`Device::quantize`](crate::Device::quantize) can write.
pub const QUANTIZABLE_TYPES: &[DType] = &encodable_formats!(dtypes!());

/// The types that [`Device::dequantize`](crate::Device::dequantize) can read.
pub const DEQUANTIZABLE_TYPES: &[DType] =
    &decodable_formats!(dtypes!(NUMBERS[0], NUMBERS[1], NUMBERS[2], NUMBERS[3]));

/// The error for a type that `action` doesn't take.
pub(crate) fn unsupported(
    action: impl std::fmt::Display,
    dtype: DType,
    supported: &[DType],
) -> Error {
    let names: Vec<_> = supported.iter().map(|dtype| dtype.name()).collect();
    Error::Unsupported(format!("can't {action} {dtype}; the choices are {}", names.join(", ")))
}

/// Fails with [`unsupported`] unless `dtype` is `supported`.
pub(crate) fn require(
    action: impl std::fmt::Display,
    dtype: DType,
    supported: &[DType],
) -> crate::Result<()> {
    if supported.contains(&dtype) { Ok(()) } else { Err(unsupported(action, dtype, supported)) }
}
