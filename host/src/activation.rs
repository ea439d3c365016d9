//! The activation functions that a caller can name.

use kernels::activation::Activation as Chosen;

/// A function of one value, which ops apply to each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// `x · sigmoid(x)`.
    Silu,
    /// The exact GELU, `x/2 · (1 + erf(x/√2))`: ggml's `GELU_ERF`.
    Gelu,
    /// GPT-2's approximation, `x/2 · (1 + tanh(√(2/π) · (x + 0.044715·x³)))`: ggml's `GELU`.
    GeluTanh,
}

impl Activation {
    /// Every function.
    pub const ALL: &[Self] = &[Self::Relu, Self::Silu, Self::Gelu, Self::GeluTanh];

    /// What the command line calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Relu => "relu",
            Self::Silu => "silu",
            Self::Gelu => "gelu",
            Self::GeluTanh => "gelu-tanh",
        }
    }

    /// The same function, or none, as kernels take it.
    pub(crate) fn for_kernel(activation: Option<Self>) -> Chosen {
        match activation {
            None => Chosen::NONE,
            Some(Self::Relu) => Chosen::RELU,
            Some(Self::Silu) => Chosen::SILU,
            Some(Self::Gelu) => Chosen::GELU,
            Some(Self::GeluTanh) => Chosen::GELU_TANH,
        }
    }
}
