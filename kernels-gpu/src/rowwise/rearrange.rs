//! The copy for views that have no rows in common: one is transposed, or their shapes differ.
//!
//! A thread owns a value, and finds it on each side by dividing its number by that side's extents.

use simt::space::{Input, Output, Space};
use simt::{Parameter, grid, kernel, thread};

use super::operand::Numbers;
use super::partition::{ITEMS_PER_THREAD, Items, THREADS};

/// Numbers in four dimensions, slowest first.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Scattered<S = Input> {
    /// The first of them.
    pub first: Numbers<S>,
    /// The extents.
    pub shape: [u64; 4],
    /// The bytes between neighbours.
    pub strides: [u64; 4],
}

impl<S: Space> Scattered<S> {
    /// Where the value with this `number` is, if the last dimension counts fastest.
    fn nth(self, mut number: u64) -> Numbers<S> {
        let mut offset = 0;
        for dimension in (1..4).rev() {
            offset += number % self.shape[dimension] * self.strides[dimension];
            number /= self.shape[dimension];
        }
        self.first.skip_bytes(offset + number * self.strides[0])
    }
}

/// Copies `count` values in order, and converts them.
#[kernel(max_threads = THREADS)]
pub fn rearrange(x: Scattered, y: Scattered<Output>, count: u64) {
    grid::allow_next();
    let number = thread::index_1d() as u64;
    let (x, y) = (x.nth(number), y.nth(number));
    grid::wait_for_previous();
    if number < count {
        y.store(Items::one(0), [x.float(0); ITEMS_PER_THREAD]);
    }
}
