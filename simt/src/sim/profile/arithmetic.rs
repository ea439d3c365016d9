//! Counting multiply-adds.

use std::cell::Cell;

/// Multiply-adds, by the unit that does them. Only `simt`'s functions count: the simulator doesn't see
/// a plain `a * b`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Arithmetic {
    /// One for each [`fma`](crate::fma).
    pub f32: u64,
    /// Two for each operation on a [`Half2`](crate::Half2).
    pub f16: u64,
    /// Four for each [`dp4a`](crate::dp4a), and two for each [`dp2a_lo`](crate::dp2a_lo) or `dp2a_hi`.
    pub dp4a: u64,
    /// Those of `mma` and `wgmma`, padding included.
    pub tensor: u64,
}

impl Arithmetic {
    const NONE: Self = Self { f32: 0, f16: 0, dp4a: 0, tensor: 0 };

    pub(super) fn add(&mut self, other: Self) {
        self.f32 += other.f32;
        self.f16 += other.f16;
        self.dp4a += other.dp4a;
        self.tensor += other.tensor;
    }
}

thread_local! {
    /// Counting always is cheaper than asking whether to, and these functions run outside kernels too.
    static SO_FAR: Cell<Arithmetic> = const { Cell::new(Arithmetic::NONE) };
}

/// Adds to this CPU thread's count, which is that of the block that it runs.
#[inline]
pub fn count(add: impl FnOnce(&mut Arithmetic)) {
    let mut so_far = SO_FAR.get();
    add(&mut so_far);
    SO_FAR.set(so_far);
}

/// The count since the last call.
pub fn take() -> Arithmetic {
    SO_FAR.take()
}
