//! Loads and stores, spelled out so that their width and address space are never left to chance.
//!
//! Every access here is sound for the same reason: whoever launched the kernel vouched that it stays
//! inside its buffers, aligned and free of races.

use core::arch::{asm, global_asm};

use bytemuck::{Pod, bytes_of, bytes_of_mut, pod_read_unaligned};

use crate::space::Space;

/// An address. In shared memory only its low 32 bits count, and the optimizer drops the rest.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Pointer {
    pub(super) start: *const u8,
}

impl Pointer {
    pub const NULL: Self = Self { start: core::ptr::null() };

    #[inline]
    pub fn add(self, bytes: usize) -> Self {
        // As pointer arithmetic, a constant offset stays apart and ends up inside the instruction.
        Self { start: self.start.wrapping_add(bytes) }
    }

    #[inline]
    pub fn address(self) -> u64 {
        self.start.addr() as u64
    }

    #[inline]
    fn shared(address: u32) -> Self {
        Self { start: core::ptr::without_provenance(address as usize) }
    }
}

/// A load from the address space of `$space`.
macro_rules! load {
    ($space:ty, $pointer:expr, $rest:expr, $($operands:tt)*) => {
        if <$space>::STREAMED {
            // SAFETY: see the module's comment.
            unsafe { asm!(concat!("ld.global.cs", $rest), at = in(reg64) $pointer.start, $($operands)*) }
        } else {
            access!($space, $pointer, "ld", $rest, $($operands)*)
        }
    };
}

/// One instruction on the address space of `$space`, whose address is operand `{at}`.
macro_rules! access {
    ($space:ty, $pointer:expr, $verb:literal, $rest:expr, $($operands:tt)*) => {
        if <$space>::SHARED {
            // SAFETY: see the module's comment.
            unsafe { asm!(concat!($verb, ".shared", $rest), at = in(reg32) $pointer.address() as u32, $($operands)*) }
        } else {
            // SAFETY: see the module's comment.
            unsafe { asm!(concat!($verb, ".global", $rest), at = in(reg64) $pointer.start, $($operands)*) }
        }
    };
}

pub(super) use access;

#[inline]
pub fn load<T: Pod, S: Space>(start: Pointer, width: usize) -> T {
    let mut value = T::zeroed();
    for i in 0..size_of::<T>() / width {
        let at = start.add(i * width);
        let (mut half, [mut a, mut b, mut c, mut d]) = (0_u16, [0_u32; 4]);
        // `pure` lets the optimizer merge loads of one address, and drop unused ones.
        match width {
            1 => {
                load!(S, at, ".u8 {a}, [{at}];", a = out(reg16) half, options(pure, readonly, nostack))
            }
            2 => {
                load!(S, at, ".u16 {a}, [{at}];", a = out(reg16) half, options(pure, readonly, nostack))
            }
            4 => {
                load!(S, at, ".b32 {a}, [{at}];", a = out(reg32) a, options(pure, readonly, nostack))
            }
            8 => load!(S, at, ".v2.b32 {{{a}, {b}}}, [{at}];",
                a = out(reg32) a, b = out(reg32) b, options(pure, readonly, nostack)),
            _ => load!(S, at, ".v4.b32 {{{a}, {b}, {c}, {d}}}, [{at}];",
                a = out(reg32) a, b = out(reg32) b, c = out(reg32) c, d = out(reg32) d,
                options(pure, readonly, nostack)),
        }
        let words = [a, b, c, d];
        let loaded = if width < 4 { bytes_of(&half) } else { bytes_of(&words) };
        bytes_of_mut(&mut value)[i * width..][..width].copy_from_slice(&loaded[..width]);
    }
    value
}

#[inline]
pub fn store<T: Pod, S: Space>(start: Pointer, width: usize, value: T) {
    for i in 0..size_of::<T>() / width {
        let (at, bytes) = (start.add(i * width), &bytes_of(&value)[i * width..][..width]);
        let word = |index: usize| pod_read_unaligned::<u32>(&bytes[4 * index..][..4]);
        match width {
            1 => {
                access!(S, at, "st", ".u8 [{at}], {a};", a = in(reg16) u16::from(bytes[0]), options(nostack))
            }
            2 => access!(S, at, "st", ".u16 [{at}], {a};",
                a = in(reg16) pod_read_unaligned::<u16>(bytes), options(nostack)),
            4 => access!(S, at, "st", ".b32 [{at}], {a};", a = in(reg32) word(0), options(nostack)),
            8 => access!(S, at, "st", ".v2.b32 [{at}], {{{a}, {b}}};",
                a = in(reg32) word(0), b = in(reg32) word(1), options(nostack)),
            _ => access!(S, at, "st", ".v4.b32 [{at}], {{{a}, {b}, {c}, {d}}};",
                a = in(reg32) word(0), b = in(reg32) word(1), c = in(reg32) word(2), d = in(reg32) word(3),
                options(nostack)),
        }
    }
}

#[inline]
pub fn prefetch(pointer: Pointer) {
    // SAFETY: a prefetch changes no memory.
    unsafe {
        asm!("prefetch.global.L2 [{}];", in(reg64) pointer.address(), options(nomem, nostack))
    }
}

#[inline]
pub fn prefetch_bytes(pointer: Pointer, bytes: u32) {
    // SAFETY: a prefetch changes no memory.
    unsafe {
        asm!(
            "#if sm_90a", "cp.async.bulk.prefetch.L2.global [{}], {};", "#endif",
            in(reg64) pointer.address(),
            in(reg32) bytes,
            options(nomem, nostack),
        );
    }
}

#[inline]
pub fn shared_array<T, const N: usize>() -> Pointer {
    let address: u32;
    // SAFETY: it declares memory and touches none. The braces keep the name local to this one use.
    unsafe {
        asm!(
            "{{ .shared .align 16 .b8 array[{bytes}]; mov.u32 {address}, array; }}",
            bytes = const size_of::<[T; N]>(),
            address = out(reg32) address,
            options(nomem, nostack),
        );
    }
    Pointer::shared(address)
}

global_asm!(".extern .shared .align 1024 .b8 dynamic_shared[];");

#[inline]
pub fn dynamic_shared() -> Pointer {
    let address: u32;
    // SAFETY: it only takes an address.
    unsafe {
        asm!("mov.u32 {}, dynamic_shared;", out(reg32) address, options(pure, nomem, nostack))
    }
    Pointer::shared(address)
}

#[inline]
pub fn start_copy(destination: Pointer, source: Pointer) {
    // SAFETY: see the module's comment.
    unsafe {
        asm!(
            // Copies come in streams, so L2 may as well fetch what follows. The hint is too new for `sm_80`'s PTX.
            "#if sm_90a",
            "cp.async.cg.shared.global.L2::256B [{0}], [{1}], 16;",
            "#else",
            "#if sm_80",
            "cp.async.cg.shared.global [{0}], [{1}], 16;",
            "#else",
            "{{ .reg .b32 a, b, c, d; ld.global.v4.b32 {{a, b, c, d}}, [{1}]; st.shared.v4.b32 [{0}], {{a, b, c, d}}; }}",
            "#endif",
            "#endif",
            in(reg32) destination.address() as u32,
            in(reg64) source.start,
            options(nostack),
        );
    }
}

#[inline]
pub fn commit_copies() {
    // SAFETY: it only groups copies that were already started.
    unsafe { asm!("#if sm_80", "cp.async.commit_group;", "#endif", options(nostack)) }
}

#[inline]
pub fn wait_for_copies<const PENDING: usize>() {
    // SAFETY: it only waits.
    unsafe {
        asm!("#if sm_80", "cp.async.wait_group {};", "#endif", const PENDING, options(nostack))
    }
}
