//! The primitives as PTX instructions. `sim::backend` has the same functions for the simulator.

mod barriers;
mod memory;
mod print;
mod tensor;
mod threads;

use core::arch::asm;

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
    #[link_name = "llvm.nvvm.prmt"]
    pub safe fn byte_perm(low: u32, high: u32, selector: u32) -> u32;
}

#[inline]
pub const fn tier() -> Tier {
    if cfg!(simt_tier = "sm_90a") {
        Tier::Sm90a
    } else if cfg!(simt_tier = "sm_80") {
        Tier::Sm80
    } else {
        Tier::Sm75
    }
}

#[inline]
pub fn fma(a: f32, b: f32, c: f32) -> f32 {
    core::f32::math::mul_add(a, b, c)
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
            "// launch bounds: .maxntid {} .minnctapersm {}",
            const B::MAX_THREADS,
            const B::MIN_BLOCKS,
            options(nomem, nostack),
        );
    }
}

/// What `#[kernel]` knows about one instance of a kernel.
pub trait LaunchBounds {
    /// The most threads in a block.
    const MAX_THREADS: u32;
    /// The fewest blocks that must fit on a multiprocessor.
    const MIN_BLOCKS: u32;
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
