//! The primitives as PTX instructions. `sim::backend` has the same functions for the simulator.
//!
//! One compilation serves every tier. Where tiers differ, the assembly has lines such as `#if sm_80`,
//! which are resolved when the kernel is loaded, as `simt_module` describes.

/// [`asm!`](core::arch::asm) with instructions that tiers before `$tier` lack. A kernel for those may
/// hold them, in a branch on [`tier`] that it never takes there.
macro_rules! asm_from {
    ($tier:literal, $($rest:tt)*) => { asm_from!(@lines $tier [] $($rest)*) };
    (@lines $tier:literal [$($lines:tt)*] $line:literal, $($rest:tt)*) => {
        asm_from!(@lines $tier [$($lines)* $line,] $($rest)*)
    };
    (@lines $tier:literal [$($lines:tt)*] concat!$pieces:tt, $($rest:tt)*) => {
        asm_from!(@lines $tier [$($lines)* concat!$pieces,] $($rest)*)
    };
    (@lines $tier:literal [$($lines:tt)*] $($operands:tt)*) => {
        core::arch::asm!(concat!("#if ", $tier), $($lines)* "#else", "trap;", "#endif", $($operands)*)
    };
}

mod atomics;
mod barriers;
mod memory;
mod print;
mod tensor;
mod threads;

use core::arch::asm;

pub(crate) use atomics::atomic;
pub use barriers::*;
pub use memory::*;
pub use print::print_line;
pub use tensor::*;
pub use threads::*;

use crate::Tier;
use crate::approx::Special;

unsafe extern "C" {
    #[link_name = "llvm.nvvm.idp4a.s.s"]
    pub safe fn dp4a(a: u32, b: u32, sum: i32) -> i32;
    #[link_name = "llvm.nvvm.idp2a.s.s"]
    safe fn idp2a(a: u32, b: u32, is_high: bool, sum: i32) -> i32;
    #[link_name = "llvm.nvvm.prmt"]
    pub safe fn byte_perm(low: u32, high: u32, selector: u32) -> u32;
}

/// LLVM sees a value that is known only at run time, and `ptxas` a constant.
#[inline]
pub fn tier() -> Tier {
    let index: u32;
    // SAFETY: it touches only its register.
    unsafe {
        asm!(
            "#if sm_90a", "mov.u32 {0}, 2;", "#else",
            "#if sm_80", "mov.u32 {0}, 1;", "#else",
            "mov.u32 {0}, 0;", "#endif", "#endif",
            out(reg32) index,
            options(pure, nomem, nostack),
        );
    }
    match index {
        0 => Tier::Sm75,
        1 => Tier::Sm80,
        _ => Tier::Sm90a,
    }
}

#[inline]
pub fn dp2a<const HIGH: bool>(a: u32, b: u32, sum: i32) -> i32 {
    idp2a(a, b, HIGH, sum)
}

#[inline]
pub fn fma(a: f32, b: f32, c: f32) -> f32 {
    core::f32::math::mul_add(a, b, c)
}

#[inline]
pub fn max_magnitude(largest: f32, value: f32) -> f32 {
    let result;
    // SAFETY: it touches only its registers.
    unsafe {
        asm!(
            "{{ .reg .f32 magnitude; abs.f32 magnitude, {2}; max.f32 {0}, {1}, magnitude; }}",
            out(reg32) result,
            in(reg32) largest,
            in(reg32) value,
            options(pure, nomem, nostack),
        );
    }
    result
}

#[inline]
pub fn lop3<const TABLE: u8>(a: u32, b: u32, c: u32) -> u32 {
    let result;
    // SAFETY: it touches only its registers.
    unsafe {
        asm!(
            "lop3.b32 {}, {}, {}, {}, {};",
            out(reg32) result,
            in(reg32) a,
            in(reg32) b,
            in(reg32) c,
            const TABLE,
            options(pure, nomem, nostack),
        );
    }
    result
}

#[inline]
pub fn f16_to_f32(value: half::f16) -> f32 {
    f16::from_bits(value.to_bits()) as f32
}

#[inline]
pub fn f32_to_f16(value: f32) -> half::f16 {
    half::f16::from_bits((value as f16).to_bits())
}

#[inline]
pub fn f32_to_bf16(value: f32) -> half::bf16 {
    half::bf16::from_bits(pack::<half::bf16>(value, value) as u16)
}

#[inline]
pub fn special(function: Special, x: f32) -> f32 {
    let result;
    macro_rules! evaluate {
        ($name:literal) => {
            // SAFETY: it touches only its registers.
            unsafe {
                asm!(concat!($name, ".approx.ftz.f32 {}, {};"), out(reg32) result, in(reg32) x, options(pure, nomem, nostack))
            }
        };
    }
    match function {
        Special::Exp2 => evaluate!("ex2"),
        Special::Log2 => evaluate!("lg2"),
        Special::Reciprocal => evaluate!("rcp"),
        Special::Rsqrt => evaluate!("rsqrt"),
        Special::Sin => evaluate!("sin"),
        Special::Cos => evaluate!("cos"),
    }
    result
}

/// Leaves a comment that the builder moves to the kernel's header.
#[inline]
pub fn declare_launch_bounds<B: LaunchBounds>() {
    // SAFETY: a comment does nothing.
    unsafe {
        asm!(
            "// launch bounds: {} {} {} {} {}",
            const B::LOWEST_TIER as u32,
            const B::MAX_THREADS,
            const B::MIN_BLOCKS[0],
            const B::MIN_BLOCKS[1],
            const B::MIN_BLOCKS[2],
            options(nomem, nostack),
        );
    }
}

/// What `#[kernel]` knows about one instance of a kernel.
pub trait LaunchBounds {
    /// The lowest tier that has it.
    const LOWEST_TIER: Tier;
    /// The most threads in a block.
    const MAX_THREADS: u32;
    /// The fewest blocks that must fit on a multiprocessor, for each tier.
    const MIN_BLOCKS: [u32; 3];
}

/// LLVM compiles comparisons of slices to calls of this, and a GPU has no C library to provide it.
#[unsafe(no_mangle)]
unsafe extern "C" fn memcmp(a: *const u8, b: *const u8, length: usize) -> i32 {
    // SAFETY: both sides have `length` bytes. Volatile reads keep LLVM from making this call itself.
    let difference =
        |i| unsafe { i32::from(a.add(i).read_volatile()) - i32::from(b.add(i).read_volatile()) };
    (0..length).map(difference).find(|&difference| difference != 0).unwrap_or(0)
}

/// A kernel can't unwind, so a panic ends the launch with an error.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: a trap only stops the kernel.
    unsafe { core::arch::nvptx::trap() }
}
