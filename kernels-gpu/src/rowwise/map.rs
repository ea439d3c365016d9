//! Every op that makes each output from the input in the same place, and perhaps a second operand:
//! copy, add, mul, scale, and the activations, plain, biased and gated. Each chunk has a team of its own.

use bytemuck::{Pod, Zeroable};
use simt::space::Output;
use simt::{Parameter, Tier, fma, grid, kernel};

use super::access::Access;
use super::operand::{Array, Packed, Repeated, zip};
use super::plan::{Divisor, Plan, THREADS};
use crate::activation::Activation;

/// What is computed beside the activation `f`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Step(u32);

impl Step {
    /// `f(x)`.
    pub const NONE: Self = Self(0);
    /// `f(x + other)`.
    pub const ADD: Self = Self(1);
    /// `f(x) · other`.
    pub const MULTIPLY: Self = Self(2);
    /// `f(factor · x + shift)`.
    pub const SCALE: Self = Self(3);
}

/// What [`map`] computes.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Formula {
    /// What happens before or after the activation.
    pub step: Step,
    /// May be none.
    pub activation: Activation,
    /// The factor and the shift of [`Step::SCALE`].
    pub line: [f32; 2],
}

/// The blocks that must fit on a multiprocessor, for enough bytes to be under way.
const fn resident_blocks<A: Access>(tier: Tier) -> u32 {
    match tier {
        Tier::Sm80 | Tier::Sm90a if A::ALL_F16 => 9,
        _ => 7,
    }
}

// ANCHOR: kernel
/// `y = formula(x, other)`. If the rows of `other` are shorter and repeat, `period` is their length;
/// otherwise it is zeroed.
#[kernel(max_threads = THREADS, min_blocks = resident_blocks::<A>(simt::tier()), A in crate::accesses!)]
pub fn map<A: Access>(
    x: Array,
    other: Repeated,
    period: Divisor,
    y: Array<Output>,
    plan: Plan,
    formula: Formula,
) {
    grid::allow_next();
    let (at, share) = plan.share::<A>();
    let (x, other, y) = (x.row(at), other.row(at), y.row(at));
    let repeats = period.get() != 0;
    let repeat =
        |column: usize| if repeats { period.divide(column as u32).1 as usize } else { column };
    grid::wait_for_previous();

    let Formula { step, activation, line: [factor, shift] } = formula;
    let x = x.fetch(share);
    let other = if other.is_present() { other.fetch_from(share, repeat) } else { Packed::ABSENT };
    let mut values = x.widen();
    if step == Step::ADD {
        values = zip(values, other.widen(), |x, other| x + other);
    } else if step == Step::SCALE {
        values = values.map(|x| fma(factor, x, shift));
    }
    values = activation.apply(values);
    if step == Step::MULTIPLY {
        values = zip(values, other.widen(), |x, other| x * other);
    }
    y.store(share, values);
}
// ANCHOR_END: kernel
