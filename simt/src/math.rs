//! Arithmetic that is one instruction on a GPU, but that plain Rust wouldn't compile to it.

use half::{bf16, f16};

use crate::backend;

/// `sum` plus the dot product of the four signed bytes of `a` with the four of `b`.
#[inline]
pub fn dp4a(a: u32, b: u32, sum: i32) -> i32 {
    backend::dp4a(a, b, sum)
}

/// `sum` plus the dot product of the two signed 16-bit halves of `a` with the two low signed bytes of `b`.
#[inline]
pub fn dp2a_lo(a: u32, b: u32, sum: i32) -> i32 {
    backend::dp2a::<false>(a, b, sum)
}

/// The same with the two high bytes of `b`.
#[inline]
pub fn dp2a_hi(a: u32, b: u32, sum: i32) -> i32 {
    backend::dp2a::<true>(a, b, sum)
}

/// `a · b + c`, rounded once. Rust never fuses the two by itself.
#[inline]
pub fn fma(a: f32, b: f32, c: f32) -> f32 {
    backend::fma(a, b, c)
}

/// The greater of `largest` and the magnitude of `value`, in one instruction. A NaN is passed over.
///
/// Of a value that has just been loaded, the compiler would take the magnitude with an instruction of its own.
#[inline]
pub fn max_magnitude(largest: f32, value: f32) -> f32 {
    backend::max_magnitude(largest, value)
}

/// Four of the eight bytes of `low` (0 to 3) and `high` (4 to 7): nibble `i` of `selector` picks byte
/// `i` of the result. A nibble with 8 added gives that byte's sign, as 0 or 0xFF.
#[inline]
pub fn byte_perm(low: u32, high: u32, selector: u32) -> u32 {
    backend::byte_perm(low, high, selector)
}

/// Any bitwise function of three words. `TABLE` is that function applied to 0xF0, 0xCC and 0xAA.
///
/// The compiler finds most such functions by itself, but not those of two constants.
#[inline]
pub fn lop3<const TABLE: u8>(a: u32, b: u32, c: u32) -> u32 {
    backend::lop3::<TABLE>(a, b, c)
}

/// `value`, widened. On a GPU, `f16::to_f32` would take dozens of instructions.
#[inline]
pub fn f16_to_f32(value: f16) -> f32 {
    backend::f16_to_f32(value)
}

/// The nearest f16 to `value`, ties to even.
#[inline]
pub fn f32_to_f16(value: f32) -> f16 {
    backend::f32_to_f16(value)
}

/// The nearest bf16 to `value`, ties to even.
#[inline]
pub fn f32_to_bf16(value: f32) -> bf16 {
    backend::f32_to_bf16(value)
}
