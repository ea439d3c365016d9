//! Which bytes an array touches.

use std::ops::Range;

use compat::DType;

use super::MAX_RANK;

/// The places of an array's blocks, without the memory.
#[derive(Clone, Copy)]
pub struct Footprint {
    pub address: usize,
    pub dtype: DType,
    /// In values, slowest first.
    pub shape: [usize; MAX_RANK],
    /// The bytes between neighbours in each dimension; in the last one, between blocks.
    pub strides: [usize; MAX_RANK],
}

impl Footprint {
    /// From its first byte to its last.
    pub fn bytes(&self) -> Range<usize> {
        let length = if self.shape.contains(&0) { 0 } else { self.reach(|stride| stride) };
        self.address..self.address + length
    }

    /// Whether the two may have a byte in common. Windows that lie in each other's gaps, such as the
    /// Q and K of a fused projection, are known not to.
    pub fn may_overlap(&self, other: &Self) -> bool {
        // Modulo a stride, each view keeps to one window: it starts where the view does, and is as wide
        // as the steps reach that aren't multiples of that stride.
        let keeps_them_apart = |&period: &usize| {
            let width = |view: &Self| view.reach(|stride| stride % period);
            let distance = (other.address % period + period - self.address % period) % period;
            width(self) <= distance && width(other) <= period - distance
        };
        let (ours, theirs) = (self.bytes(), other.bytes());
        let mut periods = self.strides.iter().chain(&other.strides).filter(|&&stride| stride > 0);
        ours.start.max(theirs.start) < ours.end.min(theirs.end) && !periods.any(keeps_them_apart)
    }

    /// The bytes up to the end of its last block, if each stride were as long as `step` says. It must have one.
    fn reach(&self, step: impl Fn(usize) -> usize) -> usize {
        let mut blocks = self.shape;
        blocks[3] = blocks[3].div_ceil(self.dtype.block_values());
        let steps = (0..MAX_RANK).map(|d| (blocks[d] - 1) * step(self.strides[d]));
        steps.sum::<usize>() + self.dtype.block_bytes()
    }
}
