//! The work around a matmul that a GEMV takes in, where a launch of its own would cost as much as the work.

use simt::{Global, Parameter};

use super::prologue::norm::RmsNorm;
use super::upcoming::Upcoming;
use crate::formats::layout::{Layout, Weights};

/// With both parts, a GEMV computes `activation(w · norm(x)) · (up · norm(x))`: half of a gated feed-forward.
#[derive(Clone, Copy, Default, Parameter)]
#[repr(C)]
pub struct Fusion {
    /// What is done to the tokens first.
    pub norm: RmsNorm,
    /// A second matrix of the weights' format, layout and shape. It may be absent.
    pub up: Global<u8>,
    /// What it fetches for the GEMV after it.
    pub upcoming: Upcoming,
}

impl Fusion {
    /// Only repacked weights have any, which spares the instances for raw ones its code.
    pub fn for_layout<L: Layout>(self) -> Self {
        if L::ROWS == 1 { Self::default() } else { self }
    }

    /// How many matrices are multiplied.
    #[inline]
    pub fn matrices(self) -> u32 {
        if self.up.address() == 0 { 1 } else { 2 }
    }

    /// The first (0) or the second (1) of them.
    pub fn matrix<F: Copy, L: Layout>(self, w: Weights<F, L>, which: u32) -> Weights<F, L> {
        Weights { start: if which == 0 { w.start } else { self.up }, ..w }
    }
}
