//! The elementwise functions that a caller can name, beside the [activations](crate::Activation).

use kernels::rowwise::functions::Formula;

/// A function of one value, for [`Device::apply`](crate::Device::apply). Each keeps a NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Function {
    /// `|x|`.
    Abs,
    /// `−x`.
    Negate,
    /// −1, 0 or 1.
    Sign,
    /// 1 above zero, and otherwise 0.
    Step,
    /// `x²`.
    Square,
    /// `√x`.
    Sqrt,
    /// `eˣ`.
    Exp,
    /// `eˣ − 1`.
    ExpM1,
    /// The natural logarithm.
    Ln,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
    /// The hyperbolic tangent.
    Tanh,
    /// `1 / (1 + e⁻ˣ)`.
    Sigmoid,
    /// `(x + 3) / 6`, kept from 0 to 1.
    HardSigmoid,
    /// `x` times that.
    HardSwish,
    /// `ln(1 + eˣ)`.
    Softplus,
    /// `x` above zero, and otherwise `eˣ − 1`.
    Elu,
    /// `x · sigmoid(1.702·x)`.
    GeluQuick,
    /// `x` above zero, and otherwise `x` times this slope.
    LeakyRelu(f32),
    /// `linear·x`, plus `positive·x²` above zero, and otherwise `negative · (exp(min(x, most)) − 1 − x)`.
    #[expect(missing_docs, reason = "the formula has them")]
    Xielu { negative: f32, positive: f32, linear: f32, most: f32 },
    /// The nearest whole number below.
    Floor,
    /// The nearest whole number above.
    Ceil,
    /// The nearest whole number, with ties away from zero.
    Round,
    /// The nearest whole number towards zero.
    Trunc,
    /// `max(min(x, most), least)`.
    #[expect(missing_docs, reason = "the formula has them")]
    Clamp { least: f32, most: f32 },
}

/// A function of two values, for [`Device::combine`](crate::Device::combine).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Operator {
    /// `x − other`.
    Subtract,
    /// `x / other`.
    Divide,
    /// [`Function::GeluQuick`] of `x`, times `other`.
    GegluQuick,
    /// `g · sigmoid(steepness · g) · (u + shift)`, where `g` is `x` kept under `limit`, and `u` is `other` kept within
    /// ±`limit`. gpt-oss has a steepness of 1.702 and a shift of 1.
    #[expect(missing_docs, reason = "the formula has them")]
    ClampedSwiglu { limit: f32, steepness: f32, shift: f32 },
}

impl Function {
    pub(crate) fn for_kernel(self) -> Formula {
        match self {
            Self::Abs => Formula::abs(),
            Self::Negate => Formula::negate(),
            Self::Sign => Formula::sign(),
            Self::Step => Formula::step(),
            Self::Square => Formula::square(),
            Self::Sqrt => Formula::sqrt(),
            Self::Exp => Formula::exp(),
            Self::ExpM1 => Formula::exp_m1(),
            Self::Ln => Formula::ln(),
            Self::Sin => Formula::sin(),
            Self::Cos => Formula::cos(),
            Self::Tanh => Formula::tanh(),
            Self::Sigmoid => Formula::sigmoid(),
            Self::HardSigmoid => Formula::hard_sigmoid(),
            Self::HardSwish => Formula::hard_swish(),
            Self::Softplus => Formula::softplus(),
            Self::Elu => Formula::elu(),
            Self::GeluQuick => Formula::gelu_quick(),
            Self::LeakyRelu(slope) => Formula::leaky_relu(slope),
            Self::Xielu { negative, positive, linear, most } => {
                Formula::xielu(negative, positive, linear, most)
            }
            Self::Floor => Formula::floor(),
            Self::Ceil => Formula::ceil(),
            Self::Round => Formula::round(),
            Self::Trunc => Formula::trunc(),
            Self::Clamp { least, most } => Formula::clamp(least, most),
        }
    }
}

impl Operator {
    pub(crate) fn for_kernel(self) -> Formula {
        match self {
            Self::Subtract => Formula::subtract(),
            Self::Divide => Formula::divide(),
            Self::GegluQuick => Formula::geglu_quick(),
            Self::ClampedSwiglu { limit, steepness, shift } => {
                Formula::clamped_swiglu(limit, steepness, shift)
            }
        }
    }
}

/// What [`Device::reduce`](crate::Device::reduce) makes of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum of its values.
    Sum,
    /// Their mean.
    Mean,
    /// The greatest of them, or NaN if any is.
    Max,
}

/// Which values [`Device::argsort`](crate::Device::argsort) puts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The least.
    Ascending,
    /// The greatest.
    Descending,
}
