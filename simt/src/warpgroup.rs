//! What four neighbouring warps do together on `sm_90a`. All 128 threads must reach the same call.
//!
//! Their product, `wgmma`, is asynchronous. [`mma`] starts one and waits for it. [`issue`] only starts
//! it, so that the warps can do other work until they [`wait`]:
//!
//! ```
//! # use half::f16;
//! # use simt::tensor::{AccumulatorTile, OperandTile, SwizzledTile};
//! # use simt::warpgroup;
//! fn multiply(decode: impl Fn(u32) -> OperandTile<f16, 4>, b: [SwizzledTile<f16>; 2]) -> f32 {
//!     let mut sums = AccumulatorTile::<8>::ZERO;
//!     let first = decode(0);
//!     warpgroup::issue(&first, b[0], &mut sums);
//!     let second = decode(1); // The tensor cores are busy meanwhile.
//!     warpgroup::issue(&second, b[1], &mut sums);
//!     warpgroup::wait::<1>(&mut sums); // `first` and `b[0]` may now be overwritten.
//!     warpgroup::wait::<0>(&mut sums);
//!     sums[0][0]
//! }
//! ```

use crate::backend;
use crate::tensor::{
    Accumulator, AccumulatorTile, Element, FragmentA, OperandTile, SharedOperand, SwizzledTile,
};

/// The number of threads in a warpgroup. The first one's index is a multiple of it.
pub const SIZE: u32 = 128;

/// `C += A · Bᵀ` for 64 rows of A, `8 · FRAGMENTS` rows of B and 64 values along K (`wgmma`).
///
/// Each warp brings its own 16 rows of A, as four steps along K, and gets those rows of C. The tensor
/// cores read B straight from shared memory; if ordinary stores put it there, their threads need
/// [`fence_async`](crate::barrier::fence_async) before the barrier. `FRAGMENTS` is 1, 2, 4, 8, 10, 12, 16 or 32.
///
/// This waits for the result, so it takes several warpgroups to keep the tensor cores busy.
#[inline]
#[track_caller]
pub fn mma<T: Element, const FRAGMENTS: usize>(
    a: [FragmentA<T>; 4],
    b: SwizzledTile<T>,
    c: &mut [Accumulator; FRAGMENTS],
) {
    let (a, mut sums) = (OperandTile::new(a), AccumulatorTile::new(*c));
    issue(&a, b, &mut sums);
    wait::<0>(&mut sums);
    *c = *sums.fragments();
}

/// `C += A · B`: [`mma`] for a B whose 64 rows run along K.
///
/// Each part of `c` has 64 columns, and takes the next tile of 64 rows, from `b` on.
#[inline]
#[track_caller]
pub fn mma_transposed<T: Element>(
    a: [FragmentA<T>; 4],
    b: SwizzledTile<T>,
    c: &mut [[Accumulator; 8]],
) {
    let a = OperandTile::new(a);
    for (part, c) in c.iter_mut().enumerate() {
        let mut sums = AccumulatorTile::new(*c);
        issue_transposed(&a, SwizzledTile::new(b.start.offset(part * 64 * 64)), &mut sums);
        wait::<0>(&mut sums);
        *c = *sums.fragments();
    }
}

/// Starts the product of [`mma`] as one *group*, and returns while it is in flight (`wgmma.fence`,
/// `wgmma.mma_async` and `wgmma.commit_group`).
///
/// Until a [`wait`] has seen the group end, nothing but another `wgmma` may use `a` or `c`, neither may
/// go out of scope, and nothing may write to `b`. So a loop that keeps a group in flight from one
/// iteration to the next needs two variables for A, and a body that uses them in turn. Don't swap them
/// instead: that moves registers on a GPU, and the simulator can't see it.
#[inline]
#[track_caller]
pub fn issue<T: Element, const FRAGMENTS: usize>(
    a: &OperandTile<T, 4>,
    b: SwizzledTile<T>,
    c: &mut AccumulatorTile<FRAGMENTS>,
) {
    const { check_fragments(FRAGMENTS) };
    backend::wgmma_issue::<T, 4, FRAGMENTS, false>(a, b.start.pointer, 0, c);
}

/// [`issue`] for only the first (0) or the second (1) `half` of B's columns. Two such `a`s, used in turn, take no more registers than
/// one whole.
#[inline]
#[track_caller]
pub fn issue_half<T: Element, const FRAGMENTS: usize>(
    a: &OperandTile<T, 2>,
    b: SwizzledTile<T>,
    half: u32,
    c: &mut AccumulatorTile<FRAGMENTS>,
) {
    const { check_fragments(FRAGMENTS) };
    backend::wgmma_issue::<T, 2, FRAGMENTS, false>(a, b.start.pointer, 2 * half, c);
}

/// [`issue`] for an A in shared memory, which then takes no registers. Nothing may write to it either, until the group has ended.
#[inline]
#[track_caller]
pub fn issue_from_shared<T: Element, const FRAGMENTS: usize>(
    a: SharedOperand<T>,
    b: SwizzledTile<T>,
    c: &mut AccumulatorTile<FRAGMENTS>,
) {
    const { check_fragments(FRAGMENTS) };
    backend::wgmma_issue_from_shared::<T, FRAGMENTS, true>(a, b.start.pointer, c);
}

/// The same for `C = A · Bᵀ`. What `c` held is lost, which spares clearing it.
#[inline]
#[track_caller]
pub fn issue_afresh<T: Element, const FRAGMENTS: usize>(
    a: SharedOperand<T>,
    b: SwizzledTile<T>,
    c: &mut AccumulatorTile<FRAGMENTS>,
) {
    const { check_fragments(FRAGMENTS) };
    backend::wgmma_issue_from_shared::<T, FRAGMENTS, false>(a, b.start.pointer, c);
}

const fn check_fragments(count: usize) {
    assert!(
        matches!(count, 1 | 2 | 4 | 8 | 10 | 12 | 16 | 32),
        "B must have 8, 16, 32, 64, 80, 96, 128 or 256 rows"
    );
}

/// Starts the product of [`mma_transposed`], as [`issue`] does. Each 64 columns of `c` take the next
/// tile of `16 · STEPS` rows, from `b` on.
#[inline]
#[track_caller]
pub fn issue_transposed<T: Element, const STEPS: usize, const FRAGMENTS: usize>(
    a: &OperandTile<T, STEPS>,
    b: SwizzledTile<T>,
    c: &mut AccumulatorTile<FRAGMENTS>,
) {
    const { assert!(matches!(FRAGMENTS, 8 | 16 | 32), "B must have 64, 128 or 256 columns") };
    backend::wgmma_issue::<T, STEPS, FRAGMENTS, true>(a, b.start.pointer, 0, c);
}

/// Waits until at most the latest `PENDING` groups are in flight (`wgmma.wait_group`).
///
/// If no group that adds to `c` is among those, `c` can be used again. It has to be named, because the
/// compiler would otherwise be free to move its uses to before the wait.
#[inline]
#[track_caller]
pub fn wait<const PENDING: usize>(c: &mut impl Accumulators) {
    backend::wgmma_wait::<PENDING>();
    c.after_wait();
}

/// What [`wait`] can name: an [`AccumulatorTile`], an array of them, or with `()` none.
pub trait Accumulators: sealed::AfterWait {}

impl<const FRAGMENTS: usize> Accumulators for AccumulatorTile<FRAGMENTS> {}
impl Accumulators for () {}
impl<A: Accumulators, const N: usize> Accumulators for [A; N] {}

mod sealed {
    use super::{AccumulatorTile, backend};

    pub trait AfterWait {
        fn after_wait(&mut self);
    }

    impl<const FRAGMENTS: usize> AfterWait for AccumulatorTile<FRAGMENTS> {
        #[inline]
        fn after_wait(&mut self) {
            backend::wgmma_hand_back(self);
        }
    }

    impl AfterWait for () {
        #[inline]
        fn after_wait(&mut self) {}
    }

    impl<A: AfterWait, const N: usize> AfterWait for [A; N] {
        #[inline]
        fn after_wait(&mut self) {
            self.iter_mut().for_each(A::after_wait);
        }
    }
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
