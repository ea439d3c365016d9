//! Every op that makes each output from the input in the same place, and perhaps a second operand:
//! copy, add, mul, scale, and the activations, plain, biased and gated. Each tile has a thread group of its own.

use bytemuck::{Pod, Zeroable};
use simt::space::Output;
use simt::{Parameter, Tier, fma, grid, kernel};

use super::access::Access;
use super::operand::{Array, Broadcast, Packed, zip};
use super::partition::{Partition, THREADS};
use crate::activation::Activation;
use crate::divisor::Divisor;

/// What is computed beside the activation `f`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Operation(u32);

impl Operation {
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
    pub operation: Operation,
    /// May be none.
    pub activation: Activation,
    /// The factor of [`Operation::SCALE`].
    pub factor: f32,
    /// Its shift.
    pub shift: f32,
}

/// The blocks that must fit on a multiprocessor, for enough bytes to be under way. A thread with
/// f16s has half as many, and needs fewer registers; but Turing holds no more than eight such blocks.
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
    other: Broadcast,
    period: Divisor,
    y: Array<Output>,
    partition: Partition,
    formula: Formula,
) {
    grid::allow_next();
    let (at, items) = partition.items::<A>();
    let (x, other, y) = (x.row(at), other.row(at), y.row(at));
    let repeats = period.get() != 0;
    let column_of_other =
        |column: usize| if repeats { period.remainder(column as u32) as usize } else { column };
    grid::wait_for_previous();

    let Formula { operation, activation, factor, shift } = formula;
    let x = x.fetch(items);
    let other =
        if other.is_present() { other.fetch_from(items, column_of_other) } else { Packed::ABSENT };
    let mut values = x.widen();
    if operation == Operation::ADD {
        values = zip(values, other.widen(), |x, other| x + other);
    } else if operation == Operation::SCALE {
        values = values.map(|x| fma(factor, x, shift));
    }
    values = activation.apply(values);
    if operation == Operation::MULTIPLY {
        values = zip(values, other.widen(), |x, other| x * other);
    }
    y.store(items, values);
}
// ANCHOR_END: kernel
