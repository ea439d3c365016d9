//! Named barriers, `mbarrier`s and the copies that complete on them.
//!
//! All of this is sound because whoever launched the kernel vouched for its addresses and its protocol.

use core::arch::asm;

use super::Pointer;
use crate::TensorMap;

#[inline]
pub fn named_barrier(id: u32, threads: u32, waits: bool) {
    if waits {
        // SAFETY: see the module's comment.
        unsafe { asm!("barrier.sync {}, {};", in(reg32) id, in(reg32) threads, options(nostack)) }
    } else {
        // SAFETY: see the module's comment.
        unsafe { asm!("barrier.arrive {}, {};", in(reg32) id, in(reg32) threads, options(nostack)) }
    }
}

#[inline]
pub fn mbarrier_init(barrier: Pointer, arrivals: u32) {
    let at = barrier.address() as u32;
    // SAFETY: see the module's comment.
    unsafe {
        asm!("mbarrier.init.shared::cta.b64 [{}], {};", in(reg32) at, in(reg32) arrivals, options(nostack))
    }
}

#[inline]
pub fn mbarrier_arrive(barrier: Pointer, expected_bytes: Option<u32>) {
    let at = barrier.address() as u32;
    match expected_bytes {
        // SAFETY: see the module's comment.
        None => unsafe {
            asm!("mbarrier.arrive.shared::cta.b64 _, [{}];", in(reg32) at, options(nostack))
        },
        // SAFETY: see the module's comment.
        Some(bytes) => unsafe {
            asm!("mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {};", in(reg32) at, in(reg32) bytes, options(nostack));
        },
    }
}

#[inline]
pub fn mbarrier_wait(barrier: Pointer, parity: u32) {
    // SAFETY: see the module's comment. `try_wait` sleeps for a while, and may then give up.
    #[allow(named_asm_labels, reason = "the braces make the label local to this one use")]
    unsafe {
        asm!(
            "{{ .reg .pred ended;",
            "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 ended, [{}], {};",
            "@!ended bra AGAIN; }}",
            in(reg32) barrier.address() as u32,
            in(reg32) parity,
            options(nostack),
        );
    }
}

#[inline]
pub fn bulk_copy(destination: Pointer, source: Pointer, bytes: u32, barrier: Pointer) {
    // SAFETY: see the module's comment.
    unsafe {
        asm!(
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [{}], [{}], {}, [{}];",
            in(reg32) destination.address() as u32,
            in(reg64) source.address(),
            in(reg32) bytes,
            in(reg32) barrier.address() as u32,
            options(nostack),
        );
    }
}

#[inline]
pub fn tile_copy(destination: Pointer, map: TensorMap, [row, column]: [u32; 2], barrier: Pointer) {
    // SAFETY: see the module's comment.
    unsafe {
        asm!(
            "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [{}], [{}, {{{}, {}}}], [{}];",
            in(reg32) destination.address() as u32,
            in(reg64) map.descriptor.pointer.address(),
            in(reg32) column,
            in(reg32) row,
            in(reg32) barrier.address() as u32,
            options(nostack),
        );
    }
}

#[inline]
pub fn acquire_tensor_map(descriptor: Pointer) {
    // SAFETY: it only orders accesses.
    unsafe {
        asm!("fence.proxy.tensormap::generic.acquire.sys [{}], 128;", in(reg64) descriptor.address(), options(nostack))
    }
}

#[inline]
pub fn fence_async() {
    // SAFETY: it only orders accesses.
    unsafe { asm!("fence.proxy.async.shared::cta;", options(nostack)) }
}
