//! Activations as signed integers of one or two `BYTES`, quantized on the way in.
//!
//! With one byte this is Q8_1, but for two changes that keep large values from overflowing: the scale
//! stays an f32, and no sum is stored. One outlier among a block's 32 values then leaves the others only a
//! step or two each. A second byte gives them 256 times as many.
//!
//! Four neighbouring lanes own a block, eight values each.

use core::array::from_fn;

use simt::{approx, byte_perm, fma, warp};

use super::Activations;
use crate::formats::kind::{Kind, with_float};
use crate::formats::{Float, PAIR};

/// The values that a lane quantizes.
pub const LANE_VALUES: u32 = 8;
/// The lanes whose values share a scale.
const BLOCK_LANES: u32 = PAIR / LANE_VALUES;

/// Four codes, which meet one word of weights.
pub type FourCodes<const BYTES: usize> = [u32; BYTES];

/// A lane's eight activations, each `scale · code`.
#[derive(Clone, Copy)]
pub struct Quantized<const BYTES: usize> {
    /// The first four, and the last four.
    pub codes: [FourCodes<BYTES>; 2],
    /// That of their block.
    pub scale: f32,
}

/// Loads the eight activations at `column` of each of `tokens`, as bytes. The whole warp must call it.
///
/// They must be floats whose tokens are aligned to 16 bytes, or Q8_1. Past the end of a
/// token they are zeros.
pub fn load<const TOKENS: usize>(
    x: Activations,
    tokens: [u32; TOKENS],
    column: u32,
) -> [Quantized<1>; TOKENS] {
    let is_inside = column < x.columns();
    let column = if is_inside { column } else { 0 };
    let quantized = if x.kind == Kind::Q8_1 {
        tokens.map(|token| {
            let (scale, words) = x.load_q8_1::<2>(token, column);
            Quantized { codes: words.map(|word| [word]), scale }
        })
    } else {
        // Quantized inside each type's branch, the floats don't all need registers at once.
        with_float!(x.kind, T => {
            let loaded = tokens.map(|token| x.token::<T>(token).load_vector(column));
            loaded.map(|values| quantize(values.map(T::widen)))
        })
    };
    quantized.map(|eight| Quantized { scale: if is_inside { eight.scale } else { 0.0 }, ..eight })
}

// ANCHOR: quantize
/// A lane's eight `values`. The whole warp must call it.
#[inline]
pub fn quantize<const BYTES: usize>(values: [f32; LANE_VALUES as usize]) -> Quantized<BYTES> {
    const { assert!(BYTES == 1 || BYTES == 2, "the dot products take bytes or 16-bit integers") };
    /// Adding 1.5 · 2²³ rounds to an integer, and leaves it in the low bits of the sum.
    const ROUNDER: f32 = 12_582_912.0;
    let largest_code = if BYTES == 1 { 127.0 } else { 32767.0 };
    // With any less, the scale would be subnormal and have no reciprocal.
    let least = 2.0 * f32::MIN_POSITIVE * largest_code;

    // Magnitudes order as their bits do, and NaN comes last: so it reaches the output, as it should.
    let own_largest = values.iter().map(|x| x.abs().to_bits()).fold(least.to_bits(), u32::max);
    let largest = f32::from_bits(warp::reduce::<BLOCK_LANES, _>(own_largest, u32::max));
    let scale = largest * (1.0 / largest_code);
    let steps = approx::reciprocal(scale);

    let code = |i: usize| fma(values[i], steps, ROUNDER).to_bits();
    let two_codes = |first: usize| byte_perm(code(first), code(first + 1), LOW_HALVES);
    let four_codes = |first: usize| match BYTES {
        1 => [byte_perm(two_codes(first), two_codes(first + 2), EVEN_BYTES); BYTES],
        _ => from_fn(|word| two_codes(first + 2 * word)),
    };
    Quantized { codes: [four_codes(0), four_codes(4)], scale }
}
// ANCHOR_END: quantize

// Selectors for `byte_perm`, which take this from each of two words.
const LOW_HALVES: u32 = 0x5410;
const EVEN_BYTES: u32 = 0x6420;
