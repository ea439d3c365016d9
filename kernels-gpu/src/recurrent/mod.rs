//! The layers that carry a state of fixed size from token to token, where attention has a cache that grows.
//!
//! Every kernel here may overlap the one before.

pub mod chunks;
pub mod convolution;
pub mod operands;
pub mod scan;

use simt::space::{Input, Space};
use simt::{Parameter, View};

/// F32s in four dimensions, slowest first.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Floats<S = Input> {
    /// The first of them.
    pub start: View<f32, S>,
    /// The floats between neighbours. Along a dimension in which they repeat, it is zero.
    pub strides: [u64; 4],
}

impl<S: Space> Floats<S> {
    /// Where the one at `place` is.
    pub fn at(self, place: [u32; 4]) -> View<f32, S> {
        self.start
            .offset((0..4).map(|d| place[d] as usize * self.strides[d] as usize).sum::<usize>())
    }
}
