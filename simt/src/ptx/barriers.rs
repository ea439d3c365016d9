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
pub fn named_barrier_or(id: u32, threads: u32, predicate: bool) -> bool {
    let any: u32;
    // SAFETY: see the module's comment.
    unsafe {
        asm!(
            "{{ .reg .pred vote; setp.ne.u32 vote, {0}, 0;",
            "barrier.red.or.pred vote, {1}, {2}, vote; selp.u32 {0}, 1, 0, vote; }}",
            inout(reg32) u32::from(predicate) => any,
            in(reg32) id,
            in(reg32) threads,
            options(nostack),
        );
    }
    any != 0
}

#[inline]
pub fn mbarrier_init(barrier: Pointer, arrivals: u32) {
    let at = barrier.address() as u32;
    // SAFETY: see the module's comment.
    unsafe {
        asm_from!("sm_90a", "mbarrier.init.shared::cta.b64 [{}], {};", in(reg32) at, in(reg32) arrivals, options(nostack))
    }
}

#[inline]
pub fn mbarrier_arrive(barrier: Pointer, expected_bytes: Option<u32>) {
    let at = barrier.address() as u32;
    match expected_bytes {
        // SAFETY: see the module's comment.
        None => unsafe {
            asm_from!("sm_90a", "mbarrier.arrive.shared::cta.b64 _, [{}];", in(reg32) at, options(nostack))
        },
        // SAFETY: see the module's comment.
        Some(bytes) => unsafe {
            asm_from!("sm_90a", "mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {};", in(reg32) at, in(reg32) bytes, options(nostack));
        },
    }
}

#[inline]
pub fn mbarrier_arrive_in(barrier: Pointer, rank: u32) {
    // SAFETY: see the module's comment.
    unsafe {
        asm_from!(
            "sm_90a",
            "{{ .reg .b32 theirs; mapa.shared::cluster.u32 theirs, {}, {};",
            "mbarrier.arrive.shared::cluster.b64 _, [theirs]; }}",
            in(reg32) barrier.address() as u32,
            in(reg32) rank,
            options(nostack),
        );
    }
}

#[inline]
pub fn mbarrier_wait(barrier: Pointer, parity: u32) {
    // SAFETY: see the module's comment. `try_wait` sleeps for a while, and may then give up.
    #[allow(named_asm_labels, reason = "the braces make the label local to this one use")]
    unsafe {
        asm_from!(
            "sm_90a",
            "{{ .reg .pred ended;",
            "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 ended, [{}], {};",
            "@!ended bra AGAIN; }}",
            in(reg32) barrier.address() as u32,
            in(reg32) parity,
            options(nostack),
        );
    }
}

/// A copy by TMA with these `$operands`, to this block or, if `MULTICAST` is true, to all of its cluster. It may have a hint for the cache.
macro_rules! copy_by_tma {
    ($instruction:literal, $places:literal, [$($hint:literal, $policy:literal)?], $($operands:tt)*) => {
        if MULTICAST {
            let everyone = ((1_u32 << super::cluster_size()) - 1) as u16;
            // SAFETY: see the module's comment.
            unsafe {
                asm_from!("sm_90a", concat!($instruction, ".multicast::cluster", $($hint,)? " ", $places, ", {}", $($policy,)? ";"), $($operands)* in(reg16) everyone, options(nostack))
            }
        } else {
            // SAFETY: see the module's comment.
            unsafe { asm_from!("sm_90a", concat!($instruction, $($hint,)? " ", $places, $($policy,)? ";"), $($operands)* options(nostack)) }
        }
    };
}

#[inline]
pub fn bulk_copy<const MULTICAST: bool>(
    destination: Pointer,
    source: Pointer,
    bytes: u32,
    barrier: Pointer,
    is_streamed: bool,
) {
    macro_rules! copy {
        ($($hint:tt)*) => {
            copy_by_tma!(
                "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes",
                "[{}], [{}], {}, [{}]",
                [$($hint)*],
                in(reg32) destination.address() as u32,
                in(reg64) source.address(),
                in(reg32) bytes,
                in(reg32) barrier.address() as u32,
            )
        };
    }
    if is_streamed {
        // This is what `createpolicy` gives for `evict_first`.
        copy!(".L2::cache_hint", ", 0x12F0000000000000");
    } else {
        copy!();
    }
}

#[inline]
pub fn tile_copy<const MULTICAST: bool>(
    destination: Pointer,
    map: TensorMap,
    [row, column]: [u32; 2],
    barrier: Pointer,
) {
    copy_by_tma!(
        "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes",
        "[{}], [{}, {{{}, {}}}], [{}]",
        [],
        in(reg32) destination.address() as u32,
        in(reg64) descriptor(map),
        in(reg32) column,
        in(reg32) row,
        in(reg32) barrier.address() as u32,
    );
}

#[inline]
pub fn batched_tile_copy(
    destination: Pointer,
    map: TensorMap,
    [outer, inner]: [u32; 2],
    [row, column]: [u32; 2],
    barrier: Pointer,
) {
    // SAFETY: see the module's comment.
    unsafe {
        asm_from!(
            "sm_90a",
            "cp.async.bulk.tensor.4d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [{}], [{}, {{{}, {}, {}, {}}}], [{}];",
            in(reg32) destination.address() as u32,
            in(reg64) descriptor(map),
            in(reg32) column,
            in(reg32) row,
            in(reg32) inner,
            in(reg32) outer,
            in(reg32) barrier.address() as u32,
            options(nostack),
        );
    }
}

/// The address of the descriptor, which the launch passed by value. rustc can't align a parameter as TMA
/// needs, so the builder declares one from this comment, behind the kernel's own.
#[inline]
fn descriptor(map: TensorMap) -> u64 {
    let first: u64;
    // SAFETY: it only takes an address.
    unsafe {
        asm_from!(
            "sm_90a",
            "// last parameter: .param .align 64 .b8 tensor_maps[{bytes}]",
            "mov.b64 {first}, tensor_maps; cvta.param.u64 {first}, {first};",
            first = out(reg64) first,
            bytes = const TensorMap::MOST_IN_A_LAUNCH * TensorMap::DESCRIPTOR_BYTES,
            options(pure, nomem, nostack),
        );
    }
    first + u64::from(map.number - 1) * TensorMap::DESCRIPTOR_BYTES as u64
}

#[inline]
pub fn acquire_tensor_map(map: TensorMap) {
    // SAFETY: a prefetch changes no memory.
    unsafe {
        asm_from!("sm_90a", "prefetch.tensormap [{}];", in(reg64) descriptor(map), options(nomem, nostack))
    }
}

#[inline]
pub fn fence_async() {
    // SAFETY: it only orders accesses.
    unsafe { asm_from!("sm_90a", "fence.proxy.async.shared::cta;", options(nostack)) }
}
