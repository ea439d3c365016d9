//! The copy for views that have no rows in common: one is transposed, or their shapes differ.
//!
//! A thread owns a value, and finds it on each side by dividing its number by that side's extents.

use simt::space::{Input, Output, Space};
use simt::{Parameter, grid, kernel, thread};

use super::access::Singles;
use super::operand::Numbers;
use super::plan::{SHARE, Share, THREADS};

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
    fn nth(self, mut number: u64) -> Numbers<S> {
        let mut offset = 0;
        for d in (1..4).rev() {
            offset += number % self.shape[d] * self.strides[d];
            number /= self.shape[d];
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
        y.store(Share::<Singles>::new(0, 1, 1), [x.float(0); SHARE]);
    }
}
