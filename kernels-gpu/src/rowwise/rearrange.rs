//! The ops that only move numbers about. A thread owns one value of the output, so any strides will do.

use simt::space::Output;
use simt::{grid, kernel, thread};

use super::partition::{Partition, THREADS};
use super::scattered::{Place, Repeated, Scattered};

/// Copies `count` values in order, and converts them, where the two shapes differ. It finds a value on each side by
/// dividing its number by that side's extents.
#[kernel(max_threads = THREADS)]
pub fn rearrange(x: Scattered, y: Scattered<Output>, count: u64) {
    grid::allow_next();
    let number = thread::index_1d() as u64;
    let (x, y) = (x.nth(number), y.nth(number));
    grid::wait_for_previous();
    if number < count {
        y.copy_from(x);
    }
}

/// Lays `x` out in `y` from `x_start` on, and `other` from `other_start` on. What neither covers is zero. That is a
/// transposing copy, a repetition, a concatenation and a padding. `other` may be absent, with an empty shape.
#[kernel(max_threads = Partition::THREADS_FOR_VALUES)]
pub fn assemble(
    x: Repeated,
    x_start: Place,
    other: Scattered,
    other_start: Place,
    y: Scattered<Output>,
    partition: Partition,
) {
    grid::allow_next();
    let Some(place) = partition.own_value() else { return };
    // Before the start, this wraps round to a place that no array has.
    let from =
        |start: Place| -> Place { core::array::from_fn(|d| place[d].wrapping_sub(start[d])) };
    let (in_x, in_other) = (x.within(from(x_start)), from(other_start));
    grid::wait_for_previous();
    if x.array.has(in_x) {
        y.at(place).copy_from(x.array.at(in_x));
    } else if other.has(in_other) {
        y.at(place).copy_from(other.at(in_other));
    } else {
        y.at(place).store_number(0.0);
    }
}
