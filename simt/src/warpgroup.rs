//! What four neighbouring warps do together on `sm_90a`. All 128 threads must reach the same call.

use crate::backend;
use crate::tensor::{Accumulator, Element, FragmentA, SwizzledTile};

/// The number of threads in a warpgroup. The first one's index is a multiple of it.
pub const SIZE: u32 = 128;

/// `C += A · Bᵀ` for 64 rows of A, `8 · OCTETS` rows of B and 64 values along K (`wgmma`).
///
/// Each warp brings its own 16 rows of A, as four steps along K, and gets those rows of C. The tensor
/// cores read B straight from shared memory; if ordinary stores put it there, their threads need
/// [`fence_async`](crate::barrier::fence_async) before the barrier. `OCTETS` is 1, 2, 4, 8, 12, 16 or 32.
///
/// This waits for the result, so it takes several warpgroups to keep the tensor cores busy.
#[inline]
#[track_caller]
pub fn mma<T: Element, const OCTETS: usize>(
    a: [FragmentA<T>; 4],
    b: SwizzledTile<T>,
    c: &mut [Accumulator; OCTETS],
) {
    const {
        assert!(
            matches!(OCTETS, 1 | 2 | 4 | 8 | 12 | 16 | 32),
            "B must have 8, 16, 32, 64, 96, 128 or 256 rows"
        )
    };
    backend::warpgroup_mma::<T, OCTETS>(a.map(|fragment| fragment.words), b.start.pointer, c);
}

const fn check_registers(count: u32) {
    assert!(
        count.is_multiple_of(8) && 24 <= count && count <= 256,
        "registers go from 24 to 256, by eights"
    );
}

/// Gives up all but `REGISTERS` registers of each thread, for other warpgroups to claim (`setmaxnreg`).
#[inline]
#[track_caller]
pub fn release_registers<const REGISTERS: u32>() {
    const { check_registers(REGISTERS) };
    backend::set_registers::<REGISTERS, false>();
}

/// Waits until each thread can have `REGISTERS` registers, more than the launch gave it (`setmaxnreg`).
#[inline]
#[track_caller]
pub fn claim_registers<const REGISTERS: u32>() {
    const { check_registers(REGISTERS) };
    backend::set_registers::<REGISTERS, true>();
}
