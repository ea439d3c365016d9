//! Activation functions, which run as ops of their own and at the end of a matmul.

use core::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use bytemuck::{Pod, Zeroable};
use simt::approx::{erfc, sigmoid};
use simt::fma;

// ANCHOR: functions
/// `max(x, 0)`, except that a NaN stays one.
#[inline]
pub fn relu(x: f32) -> f32 {
    if x < 0.0 { 0.0 } else { x }
}

/// `x · sigmoid(x)`.
#[inline]
pub fn silu(x: f32) -> f32 {
    x * sigmoid(x)
}

/// `x · Φ(x)`, where Φ is the normal distribution function. `1 + erf` would cancel for negative `x`.
#[inline]
pub fn gelu(x: f32) -> f32 {
    0.5 * x * erfc(-FRAC_1_SQRT_2 * x)
}

/// `x/2 · (1 + tanh u)` with `u = √(2/π) · (x + 0.044715·x³)`, which is `x · sigmoid(2u)`.
#[inline]
pub fn gelu_tanh(x: f32) -> f32 {
    x * sigmoid(x * fma(x * x, CUBIC, LINEAR))
}

const LINEAR: f32 = SQRT_2 * FRAC_2_SQRT_PI;
const CUBIC: f32 = 0.044_715 * LINEAR;
// ANCHOR_END: functions

/// One of the functions, chosen at launch. All threads take the same branch, so it needs no instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Activation(u32);

impl Activation {
    /// Leaves values as they are.
    pub const NONE: Self = Self(0);
    /// [`relu`].
    pub const RELU: Self = Self(1);
    /// [`silu`].
    pub const SILU: Self = Self(2);
    /// [`gelu`].
    pub const GELU: Self = Self(3);
    /// [`gelu_tanh`].
    pub const GELU_TANH: Self = Self(4);

    /// Branches once for all of `values`.
    #[inline]
    pub fn apply<const N: usize>(self, values: [f32; N]) -> [f32; N] {
        match self {
            Self::RELU => values.map(relu),
            Self::SILU => values.map(silu),
            Self::GELU => values.map(gelu),
            Self::GELU_TANH => values.map(gelu_tanh),
            _ => values,
        }
    }
}

/// `x · sigmoid(linear·x + cubic·x³)`. That is [`silu`] or [`gelu_tanh`], to the bit, by the same instructions.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct SigmoidGate {
    linear: f32,
    cubic: f32,
}

impl SigmoidGate {
    /// The one that does as `activation` does, if there is one. For none, it is not [present](Self::is_present).
    pub fn of(activation: Activation) -> Option<Self> {
        match activation {
            Activation::NONE => Some(Self::default()),
            Activation::SILU => Some(Self { linear: 1.0, cubic: 0.0 }),
            Activation::GELU_TANH => Some(Self { linear: LINEAR, cubic: CUBIC }),
            _ => None,
        }
    }

    /// Whether it is to be applied at all.
    #[inline]
    pub fn is_present(self) -> bool {
        self.linear != 0.0
    }

    /// Its value at `x`.
    #[inline]
    pub fn apply(self, x: f32) -> f32 {
        // An infinite square times a `cubic` of zero would be NaN.
        x * sigmoid(x * fma((x * x).min(f32::MAX), self.cubic, self.linear))
    }
}
