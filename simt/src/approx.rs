//! The functions that `core` lacks on a GPU, built on its special-function unit.
//!
//! That unit is good to about 22 bits, runs at an eighth of the rate of an `fma`, and takes subnormal
//! numbers for zeros. The simulator rounds correctly instead, so the last bits differ between the two.

use core::f32::consts::{LN_2, LOG2_E};
use core::f64::consts::TAU;

use crate::{backend, fma};

/// What the special-function unit computes.
#[derive(Clone, Copy)]
pub(crate) enum Special {
    Exp2,
    Log2,
    Reciprocal,
    Rsqrt,
    Sin,
    Cos,
}

/// `2ˣ`.
#[inline]
pub fn exp2(x: f32) -> f32 {
    backend::special(Special::Exp2, x)
}

/// `log₂ x`. Near 1 its error is absolute: about 2⁻²².
#[inline]
pub fn log2(x: f32) -> f32 {
    backend::special(Special::Log2, x)
}

/// `1 / x` in one instruction, where a division takes about ten.
#[inline]
pub fn reciprocal(x: f32) -> f32 {
    backend::special(Special::Reciprocal, x)
}

/// `1 / √x`.
#[inline]
pub fn rsqrt(x: f32) -> f32 {
    backend::special(Special::Rsqrt, x)
}

/// `eˣ`, with a relative error of about `(4 + |x|) · 2⁻²⁴`.
#[inline]
pub fn exp(x: f32) -> f32 {
    exp2(x * LOG2_E)
}

/// `eˣ − 1`, which unlike that difference keeps its precision near zero.
#[inline]
pub fn exp_m1(x: f32) -> f32 {
    let series =
        x * polynomial(x, [1.0, 1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0]);
    if x.abs() < 0.25 { series } else { exp(x) - 1.0 }
}

/// The natural logarithm, to about 19 bits: also near 1, and of subnormal numbers.
#[inline]
pub fn ln(x: f32) -> f32 {
    const SCALE_BITS: u32 = 24;
    if x < f32::MIN_POSITIVE {
        LN_2 * (log2(x * (1 << SCALE_BITS) as f32) - SCALE_BITS as f32)
    } else if x < 2.0 && x > 0.5 {
        ln_1p(x - 1.0)
    } else {
        LN_2 * log2(x)
    }
}

/// `ln(1 + u)` for `u` from −½ to 1, as twice the inverse hyperbolic tangent of `u / (2 + u)`.
#[inline]
fn ln_1p(u: f32) -> f32 {
    let z = u * reciprocal(2.0 + u);
    2.0 * z
        * polynomial(
            z * z,
            [1.0, 1.0 / 3.0, 1.0 / 5.0, 1.0 / 7.0, 1.0 / 9.0, 1.0 / 11.0, 1.0 / 13.0],
        )
}

/// `ln(1 + eˣ)`, which never overflows.
#[inline]
pub fn softplus(x: f32) -> f32 {
    x.max(0.0) + ln_1p(exp(-x.abs()))
}

/// `1 / (1 + e⁻ˣ)`.
#[inline]
pub fn sigmoid(x: f32) -> f32 {
    reciprocal(1.0 + exp(-x))
}

/// The hyperbolic tangent, to about 20 bits. The unit's own has 11.
#[inline]
pub fn tanh(x: f32) -> f32 {
    // Near zero the subtraction would cancel, and there Taylor's series is short.
    let series = x * polynomial(x * x, [1.0, -1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0, 62.0 / 2835.0]);
    if x.abs() < 0.35 { series } else { fma(2.0, sigmoid(2.0 * x), -1.0) }
}

/// `1 − erf x`, to about 20 bits. Unlike that difference, it keeps its precision where it is small.
#[inline]
pub fn erfc(x: f32) -> f32 {
    /// A minimax fit of `erfc(t) · exp(t²) / u` for `t` from 0 to 10, where `u = 1 / (1 + 0.375·t)`.
    const FIT: [f32; 7] = [
        0.211_339_47,
        0.215_688_9,
        0.166_666_06,
        0.283_057_6,
        -0.129_591_7,
        0.387_933_76,
        -0.135_094_73,
    ];
    let u = reciprocal(fma(0.375, x.abs(), 1.0));
    let tail = exp(-x * x) * u * polynomial(u, FIT);
    if x < 0.0 { 2.0 - tail } else { tail }
}

/// The sine and the cosine, with an absolute error of about 2⁻²⁰ for angles up to 2³⁰.
///
/// The angle is an f64 because an f32 near 100,000 is already off by up to 0.004.
#[inline]
pub fn sin_cos(radians: f64) -> (f32, f32) {
    /// A sum with this has no bits left for a fraction, so it is rounded to a whole number.
    const ROUNDER: f64 = (3_u64 << 51) as f64;
    // The unit is accurate only within half a turn of zero.
    let turns = radians * (1.0 / TAU);
    let reduced = (turns - (turns + ROUNDER - ROUNDER)) as f32 * TAU as f32;
    (backend::special(Special::Sin, reduced), backend::special(Special::Cos, reduced))
}

/// The polynomial with these coefficients, from the constant one up, by Horner's rule.
#[inline]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    (0..N - 1).rev().fold(coefficients[N - 1], |sum, i| fma(sum, x, coefficients[i]))
}
