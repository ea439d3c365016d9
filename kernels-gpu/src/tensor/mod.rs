//! `y = x · wᵀ` on tensor cores, for [tiled](crate::layout::Tiled) weights of every format.
//!
//! Tensor cores take 16-bit floats. So weights are [decoded](decode) in registers, just before they are
//! multiplied, and stand on the instruction's 16-row side, where even a few tokens waste little.
//!
//! A few tokens take one launch, of [`gemv_mma`]. More take up to three, each overlapping the one before:
//!
//! | Kernel | Does |
//! |---|---|
//! | [`pack`] | Narrows the activations, and lays them out exactly as shared memory wants them; unless TMA can take them as they are. |
//! | [`gemm_mma`] or [`gemm_wgmma`] | Multiplies tiles, as dealt out by a [`Schedule`]. |
//! | [`reduce`] | Adds up the tiles that the schedule split between blocks. |

pub mod copy;
pub mod decode;
pub mod output;
mod schedule;

// The ladder's last steps use the modules above, and must not get a second copy of these kernels.
#[cfg(feature = "tensor")]
pub mod gemm_mma;
#[cfg(feature = "tensor")]
pub mod gemm_wgmma;
#[cfg(feature = "tensor")]
pub mod gemv_mma;
#[cfg(feature = "tensor")]
pub mod pack;
#[cfg(feature = "tensor")]
pub mod reduce;
#[cfg(feature = "tensor")]
mod scaling;

pub use schedule::{Piece, Schedule};
use simt::tensor::{Accumulator, Element, FragmentA, SwizzledTile, TILE_COLUMNS, TILE_ROW_BYTES};
use simt::warp;

/// The values along K that are decoded and multiplied at a time: two slices.
pub const CHUNK: u32 = TILE_COLUMNS;
/// The tokens of one accumulator.
pub const OCTET: u32 = 8;

/// The bytes of a chunk of activations.
pub const fn chunk_bytes(octets: usize) -> u32 {
    octets as u32 * OCTET * TILE_ROW_BYTES
}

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
