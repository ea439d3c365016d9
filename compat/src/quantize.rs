//! Quantizers that write the same bytes as ggml's reference ones.
//!
//! The bytes depend on each rounding: codes come from the scale *before* it is narrowed to f16, and
//! no multiply may be fused with its add. Rust never fuses them unless asked, on the CPU or the GPU.

use core::array::from_fn;

use half::f16;

use crate::{Block, BlockIQ4NL, BlockQ4_0, BlockQ4_1, BlockQ5_0, BlockQ5_1, BlockQ8_0, BlockQ8_1};

/// A block that can be made from 32 floats.
pub trait Quantize: Block {
    /// The block nearest to `values`. If one of them is NaN, so is the scale, and with it every value.
    fn quantize(values: &[f32; 32]) -> Self;
}

impl Quantize for BlockQ4_0 {
    #[inline]
    fn quantize(values: &[f32; 32]) -> Self {
        let (d, codes) = around_zero(values, 8);
        Self { d, qs: low_nibbles(&codes) }
    }
}

impl Quantize for BlockQ4_1 {
    #[inline]
    fn quantize(values: &[f32; 32]) -> Self {
        let (d, m, codes) = above_minimum(values, 15);
        Self { d, m, qs: low_nibbles(&codes) }
    }
}

impl Quantize for BlockQ5_0 {
    #[inline]
    fn quantize(values: &[f32; 32]) -> Self {
        let (d, codes) = around_zero(values, 16);
        Self { d, qh: fifth_bits(&codes), qs: low_nibbles(&codes) }
    }
}

impl Quantize for BlockQ5_1 {
    #[inline]
    fn quantize(values: &[f32; 32]) -> Self {
        let (d, m, codes) = above_minimum(values, 31);
        Self { d, m, qh: fifth_bits(&codes), qs: low_nibbles(&codes) }
    }
}

impl Quantize for BlockQ8_0 {
    #[inline]
    fn quantize(values: &[f32; 32]) -> Self {
        let (d, qs) = signed_bytes(values);
        Self { d: stored(d, values), qs }
    }
}

impl Quantize for BlockQ8_1 {
    #[inline]
    fn quantize(values: &[f32; 32]) -> Self {
        let (d, qs) = signed_bytes(values);
        let sum: i32 = qs.iter().copied().map(i32::from).sum();
        Self { d: stored(d, values), s: stored(sum as f32 * d, values), qs }
    }
}

/// The most extreme value gets the lowest level. The scale is then fitted to the levels that were chosen,
/// by least squares in which each value counts as much as its own square.
impl Quantize for BlockIQ4NL {
    #[inline]
    fn quantize(values: &[f32; 32]) -> Self {
        /// Below this, the sums of fourth powers would vanish.
        const NEGLIGIBLE: f32 = 1e-15;
        let extreme = most_extreme(values);
        if extreme.abs() < NEGLIGIBLE {
            return Self { d: stored(0.0, values), qs: [0; 16] };
        }
        let steps = 1.0 / (extreme / f32::from(Self::LEVELS[0]));
        let (mut along, mut squares) = (0.0, 0.0);
        let codes = values.map(|x| {
            let (code, level) = nearest_level(steps * x);
            along += x * x * level * x;
            squares += x * x * level * level;
            code
        });
        let d = if squares > 0.0 { along / squares } else { 0.0 };
        Self { d: stored(d, values), qs: low_nibbles(&codes) }
    }
}

/// The code and the value of IQ4_NL's level that is nearest to `x`; the higher one on a tie.
#[inline]
fn nearest_level(x: f32) -> (u8, f32) {
    let level = |code: u8| f32::from(BlockIQ4NL::LEVELS[usize::from(code)]);
    let mut nearest = (0, level(0));
    for code in 1..16 {
        if x >= 0.5 * (level(code - 1) + level(code)) {
            nearest = (code, level(code));
        }
    }
    nearest
}

// ANCHOR: symmetric
/// Codes `0..2·zero`. There is one more code below `zero` than above it, so the scale takes the
/// sign that puts the most extreme value on code 0.
#[inline]
fn around_zero(values: &[f32; 32], zero: u8) -> (f16, [u8; 32]) {
    let d = most_extreme(values) / -f32::from(zero);
    let (steps, rounded_zero) = (reciprocal(d), f32::from(zero) + 0.5);
    let codes = values.map(|x| ((x * steps + rounded_zero) as u8).min(2 * zero - 1));
    (stored(d, values), codes)
}
// ANCHOR_END: symmetric

// ANCHOR: asymmetric
/// Codes `0..=top`, spread from the least value to the greatest.
#[inline]
fn above_minimum(values: &[f32; 32], top: u8) -> (f16, f16, [u8; 32]) {
    // Unlike `f32::min`, comparisons settle a tie between −0 and +0 the same way on every device.
    let least = values.iter().fold(f32::MAX, |least, &x| if x < least { x } else { least });
    let most = values.iter().fold(f32::MIN, |most, &x| if x > most { x } else { most });
    let d = (most - least) / f32::from(top);
    let steps = reciprocal(d);
    let codes = values.map(|x| (((x - least) * steps + 0.5) as u8).min(top));
    (stored(d, values), f16::from_f32(least), codes)
}
// ANCHOR_END: asymmetric

/// Codes `−127..=127`, rounded with ties away from zero.
#[inline]
fn signed_bytes(values: &[f32; 32]) -> (f32, [i8; 32]) {
    // Adding a whole 0.5 before truncating would also carry this very number up to 1.
    const JUST_UNDER_HALF: f32 = 0.5_f32.next_down();
    let d = most_extreme(values).abs() / 127.0;
    let steps = reciprocal(d);
    (d, values.map(|x| (x * steps + JUST_UNDER_HALF.copysign(x)) as i8))
}

/// A block's `factor` as an f16. No code stands for NaN, so a NaN among the `values` takes its place.
#[inline]
fn stored(factor: f32, values: &[f32; 32]) -> f16 {
    let has_nan = values.iter().fold(false, |has_nan, x| has_nan | x.is_nan());
    if has_nan { f16::NAN } else { f16::from_f32(factor) }
}

/// The value of greatest magnitude, with its sign; the earliest on a tie.
#[inline]
fn most_extreme(values: &[f32; 32]) -> f32 {
    values.iter().fold(0.0_f32, |most, &x| if x.abs() > most.abs() { x } else { most })
}

#[inline]
fn reciprocal(d: f32) -> f32 {
    if d == 0.0 { 0.0 } else { 1.0 / d }
}

#[inline]
fn low_nibbles(codes: &[u8; 32]) -> [u8; 16] {
    from_fn(|j| codes[j] & 0xF | codes[j + 16] << 4)
}

#[inline]
fn fifth_bits(codes: &[u8; 32]) -> [u8; 4] {
    (0..32).fold(0, |bits, j| bits | u32::from(codes[j] >> 4) << j).to_le_bytes()
}
