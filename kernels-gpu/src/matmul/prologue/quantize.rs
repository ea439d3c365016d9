//! Activations as signed bytes, quantized on the way in if they come as floats.
//!
//! This is Q8_1 with two changes that keep large values from overflowing: the scale stays an f32, and
//! no sum is stored. Four neighbouring lanes own a block of 32, an *octet* of eight values each.

use core::array::from_fn;

use compat::{Block, BlockQ8_1, f16};
use simt::{Global, byte_perm, fma, warp};

use crate::formats::Float;
use crate::formats::kind::{Kind, with_float};
use crate::matmul::Problem;

/// The values in an octet.
pub const OCTET: u32 = 8;
const BLOCK: u32 = BlockQ8_1::VALUES as u32;

/// Eight activations, each `scale · code`.
#[derive(Clone, Copy)]
pub struct Octet {
    pub codes: [u32; 2],
    pub scale: f32,
}

/// Loads the octet at `column` of each of `tokens`. The whole warp must call it.
///
/// Tokens of floats must be aligned to 16 bytes. Past the end of a token the values are zeros, and past
/// the last token they are of no account.
pub fn load_octets<const N: usize>(
    x: Global<u8>,
    problem: Problem,
    tokens: [u32; N],
    column: u32,
) -> [Octet; N] {
    let rows = tokens.map(|token| problem.token::<u8>(x, token.min(problem.m - 1)));
    let inside = column < problem.k;
    let column = if inside { column } else { 0 };
    let octets = if problem.x_kind == Kind::Q8_1 {
        rows.map(|row| from_q8_1(row.cast(), column))
    } else {
        // Quantized inside each type's branch, the floats don't all need registers at once.
        with_float!(problem.x_kind, T => {
            let loaded = rows.map(|row| row.cast::<T>().load_vector(column));
            loaded.map(|values| quantize(values.map(T::widen)))
        })
    };
    octets.map(|octet| Octet { scale: if inside { octet.scale } else { 0.0 }, ..octet })
}

fn from_q8_1(blocks: Global<BlockQ8_1>, column: u32) -> Octet {
    let block = blocks.offset(column / BLOCK);
    let codes = block.cast::<u8>().offset(4 + column % BLOCK).cast::<[u32; 2]>().load(0_u32);
    Octet { codes, scale: block.cast::<f16>().load(0_u32).widen() }
}

fn quantize(values: [f32; OCTET as usize]) -> Octet {
    /// Any less, and the scale's reciprocal would overflow.
    const SMALLEST: f32 = 1e-35;
    /// Adding 1.5 · 2²³ rounds to an integer, and leaves it in the low bits of the sum.
    const ROUNDER: f32 = 12_582_912.0;

    // Magnitudes order as their bits do, and NaN comes last: so it reaches the output, as it should.
    let largest =
        values.iter().fold(SMALLEST.to_bits(), |largest, x| largest.max(x.abs().to_bits()));
    let largest = f32::from_bits(warp::reduce::<{ BLOCK / OCTET }, _>(largest, u32::max));
    let scale = largest * (1.0 / 127.0);
    let steps = 1.0 / scale;
    let code = |i: usize| fma(values[i], steps, ROUNDER).to_bits();
    let pair = |i: usize| byte_perm(code(i), code(i + 1), 0x0040);
    Octet { codes: from_fn(|word| byte_perm(pair(4 * word), pair(4 * word + 2), 0x5410)), scale }
}
