//! Mainloops on `mma`.

mod copy;
pub mod gemm;
pub mod gemv;
pub mod step7;

use simt::tensor::{Accumulator, Element, FragmentA, SwizzledTile};
use simt::warp;

// ANCHOR: slice
/// Adds the product of a slice, which is the first or second `half` of a chunk, to `sums`.
pub fn multiply_slice<T: Element, const OCTETS: usize>(
    weights: [FragmentA<T>; 2],
    activations: SwizzledTile<T>,
    half: u32,
    sums: &mut [Accumulator; OCTETS],
) {
    for octet in 0..OCTETS {
        let [first, second] = activations.load_b(octet as u32, half);
        warp::mma(weights[0], first, &mut sums[octet]);
        warp::mma(weights[1], second, &mut sums[octet]);
    }
}
// ANCHOR_END: slice
