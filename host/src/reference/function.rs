//! The elementwise functions, as their formulas read.

use crate::{Function, Operator};

/// `function` of `x`.
pub fn apply(function: Function, x: f64) -> f64 {
    match function {
        _ if x.is_nan() => x,
        Function::Abs => x.abs(),
        Function::Negate => -x,
        Function::Sign => f64::from(i8::from(x > 0.0) - i8::from(x < 0.0)),
        Function::Step => f64::from(x > 0.0),
        Function::Square => x * x,
        Function::Sqrt => x.sqrt(),
        Function::Exp => x.exp(),
        Function::ExpM1 => x.exp_m1(),
        Function::Ln => x.ln(),
        Function::Sin => x.sin(),
        Function::Cos => x.cos(),
        Function::Tanh => x.tanh(),
        Function::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Function::HardSigmoid => ((x + 3.0) / 6.0).clamp(0.0, 1.0),
        Function::HardSwish => x * apply(Function::HardSigmoid, x),
        Function::Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(),
        Function::Elu | Function::LeakyRelu(_) if x > 0.0 => x,
        Function::Elu => x.exp_m1(),
        Function::LeakyRelu(slope) => f64::from(slope) * x,
        Function::GeluQuick => x * apply(Function::Sigmoid, 1.702 * x),
        Function::Xielu { negative, positive, linear, most } => {
            let [negative, positive, linear, most] =
                [negative, positive, linear, most].map(f64::from);
            linear * x
                + if x > 0.0 { positive * x * x } else { negative * (x.min(most).exp_m1() - x) }
        }
        Function::Floor => x.floor(),
        Function::Ceil => x.ceil(),
        Function::Round => x.round(),
        Function::Trunc => x.trunc(),
        Function::Clamp { least, most } => x.min(most.into()).max(least.into()),
    }
}

/// `operator` of `x` and `other`.
pub fn combine(operator: Operator, x: f64, other: f64) -> f64 {
    match operator {
        Operator::Subtract => x - other,
        Operator::Divide => x / other,
        Operator::GegluQuick => apply(Function::GeluQuick, x) * other,
        Operator::ClampedSwiglu { limit, steepness, shift } => {
            let gate = apply(Function::Clamp { least: f32::NEG_INFINITY, most: limit }, x);
            let up = apply(Function::Clamp { least: -limit, most: limit }, other);
            gate * apply(Function::Sigmoid, f64::from(steepness) * gate) * (up + f64::from(shift))
        }
    }
}
