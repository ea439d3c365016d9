//! The elementwise functions that models use too seldom to deserve a branch in [`map`](super::map), where each
//! would be unrolled sixteen times. Here a thread owns one value, so a function is a line.

use bytemuck::{Pod, Zeroable};
use simt::approx::{exp, exp_m1, ln, rsqrt, sigmoid, sin_cos, softplus, tanh};
use simt::space::Output;
use simt::{fma, grid, kernel};

use super::partition::Partition;
use super::scattered::{Repeated, Scattered};

/// One of the functions, chosen at launch, with its parameters.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Formula {
    number: u32,
    parameters: [f32; 4],
}

/// Each line has a function's constructor with its parameters, and its value for `$x` and `$other`.
macro_rules! formulas {
    (|$x:ident, $other:ident| $($name:ident($($parameter:ident),*) = $value:expr;)*) => {
        #[expect(non_camel_case_types, reason = "each is named after its constructor")]
        enum Number { $($name),* }

        impl Formula {
            $(
                #[doc = concat!("`", stringify!($value), "`")]
                pub fn $name($($parameter: f32),*) -> Self {
                    let (given, mut parameters): (&[f32], _) = (&[$($parameter),*], [0.0; 4]);
                    parameters[..given.len()].copy_from_slice(given);
                    Self { number: Number::$name as u32, parameters }
                }
            )*

            #[inline]
            fn of(self, $x: f32, $other: f32) -> f32 {
                $(if self.number == Number::$name as u32 {
                    let [$($parameter,)* ..] = self.parameters;
                    return $value;
                })*
                f32::NAN
            }
        }
    };
}

formulas! { |x, other|
    count(start, step) = start + step * x;
    abs() = x.abs();
    negate() = -x;
    sign() = if x.abs() > 0.0 { 1_f32.copysign(x) } else { x.abs() };
    step() = if x > 0.0 { 1.0 } else if x.is_nan() { x } else { 0.0 };
    square() = x * x;
    sqrt() = sqrt(x);
    exp() = exp(x);
    exp_m1() = exp_m1(x);
    ln() = ln(x);
    sin() = sin_cos(x.into()).0;
    cos() = sin_cos(x.into()).1;
    tanh() = tanh(x);
    sigmoid() = sigmoid(x);
    hard_sigmoid() = hard_sigmoid(x);
    hard_swish() = x * hard_sigmoid(x);
    softplus() = softplus(x);
    elu() = if x > 0.0 { x } else { exp_m1(x) };
    gelu_quick() = swish(x, QUICK);
    leaky_relu(slope) = if x > 0.0 { x } else { slope * x };
    xielu(negative, positive, linear, most) =
        fma(linear, x, if x > 0.0 { positive * x * x } else { negative * (exp_m1(x.min(most)) - x) });
    floor() = if trunc(x) > x { trunc(x) - 1.0 } else { trunc(x) };
    ceil() = if trunc(x) < x { trunc(x) + 1.0 } else { trunc(x) };
    round() = trunc(x + JUST_UNDER_HALF.copysign(x));
    trunc() = trunc(x);
    clamp(least, most) = clamp(x, least, most);
    subtract() = x - other;
    divide() = x / other;
    geglu_quick() = swish(x, QUICK) * other;
    clamped_swiglu(limit, steepness, shift) =
        swish(clamp(x, f32::NEG_INFINITY, limit), steepness) * (clamp(other, -limit, limit) + shift);
}

/// With this steepness, a swish is close to GELU.
const QUICK: f32 = 1.702;
/// A whole half would round the greatest f32 under it up.
const JUST_UNDER_HALF: f32 = 0.5_f32.next_down();

#[inline]
fn swish(x: f32, steepness: f32) -> f32 {
    x * sigmoid(steepness * x)
}

/// A NaN stays one.
#[inline]
fn clamp(x: f32, least: f32, most: f32) -> f32 {
    let capped = if x > most { most } else { x };
    if capped < least { least } else { capped }
}

#[inline]
fn hard_sigmoid(x: f32) -> f32 {
    clamp((x + 3.0) * (1.0 / 6.0), 0.0, 1.0)
}

#[inline]
fn trunc(x: f32) -> f32 {
    const HAS_NO_FRACTION: f32 = (1 << 23) as f32;
    if x.abs() < HAS_NO_FRACTION { (x as i32 as f32).copysign(x) } else { x }
}

/// `rsqrt` takes subnormal numbers for zeros, so small ones are scaled up first.
#[inline]
pub(super) fn sqrt(x: f32) -> f32 {
    const ROOT: f32 = (1_u64 << 32) as f32;
    let (scaled, undo) = if x < 1.0 { (x * (ROOT * ROOT), 1.0 / ROOT) } else { (x, 1.0) };
    if x == 0.0 || x == f32::INFINITY { x } else { scaled * rsqrt(scaled) * undo }
}

/// `y = formula(x, other)`, of which either may be absent. Without `x`, a value's column stands for it.
#[kernel(max_threads = Partition::THREADS_FOR_VALUES)]
pub fn evaluate(
    x: Scattered,
    other: Repeated,
    y: Scattered<Output>,
    partition: Partition,
    formula: Formula,
) {
    grid::allow_next();
    let Some(place @ [.., column]) = partition.own_value() else { return };
    let (x, other) = (x.at(place), other.array.at(other.within(place)));
    grid::wait_for_previous();
    let x = if x.is_present() { x.float(0) } else { column as f32 };
    let other = if other.is_present() { other.float(0) } else { 0.0 };
    y.at(place).store_number(formula.of(x, other));
}
