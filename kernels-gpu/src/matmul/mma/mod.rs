//! Mainloops on `mma`, the tensor cores' instruction on every card.
//!
//! Tensor cores take 16-bit floats. So [tiled](crate::formats::layout::Tiled) weights are
//! [decoded](crate::formats::fragments) in registers, just before they are multiplied.
//!
//! A few tokens take one launch, of [`gemv_direct`] or [`gemv`]. More take up to three, each overlapping the one before:
//! [`pack`](super::prologue::pack), then [`gemm`], and [`reduce`](super::epilogue::reduce) if tiles were split.
//! [`step7`] is that GEMM in one launch, for Marlin's format and activations that are f16s already.

mod copy;
pub mod gemm;
pub mod gemv;
pub mod gemv_direct;
pub mod step7;

use simt::tensor::{AccumulatorTile, Element, FragmentA, SwizzledTile};
use simt::warp;

// ANCHOR: pair
/// Adds the product of a pair, which is the first or second `half` of a chunk, to `sums`.
fn multiply_pair<T: Element, const FRAGMENTS: usize>(
    weights: [FragmentA<T>; 2],
    activations: SwizzledTile<T>,
    half: u32,
    sums: &mut AccumulatorTile<FRAGMENTS>,
) {
    for fragment in 0..FRAGMENTS {
        let [first, second] = activations.load_b(fragment as u32, half);
        warp::mma(weights[0], first, &mut sums[fragment]);
        warp::mma(weights[1], second, &mut sums[fragment]);
    }
}
// ANCHOR_END: pair
