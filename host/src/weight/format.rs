//! What a weight is made of.

use std::fmt;

use compat::DType;

use crate::formats::RARE_TYPES;

/// The format of a [`Weight`](super::Weight).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WeightFormat {
    /// One of [`WEIGHT_TYPES`](crate::WEIGHT_TYPES).
    Ggml(DType),
    /// [Marlin's](crate::marlin), with groups of any size.
    Marlin,
}

impl WeightFormat {
    /// That of the type, or `Marlin`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ggml(dtype) => dtype.name(),
            Self::Marlin => "Marlin",
        }
    }

    /// Whether tensor cores take it only once it has been expanded to f16s.
    pub(crate) fn is_rare(self) -> bool {
        matches!(self, Self::Ggml(dtype) if RARE_TYPES.contains(&dtype))
    }
}

impl From<DType> for WeightFormat {
    fn from(dtype: DType) -> Self {
        Self::Ggml(dtype)
    }
}

impl fmt::Display for WeightFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
