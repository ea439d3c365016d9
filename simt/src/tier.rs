//! The generations of GPUs that kernels are compiled for.

use core::fmt;

/// A set of instructions that kernels may use. Each tier includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Tier {
    /// Turing and everything newer.
    Sm75,
    /// Ampere and everything newer: adds asynchronous copies.
    Sm80,
    /// Hopper only: adds TMA, `wgmma`, and launches that overlap the kernel before.
    Sm90a,
}

impl Tier {
    /// Every tier, oldest first.
    pub const ALL: &[Self] = &[Self::Sm75, Self::Sm80, Self::Sm90a];

    /// The name that PTX uses, such as `sm_90a`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sm75 => "sm_75",
            Self::Sm80 => "sm_80",
            Self::Sm90a => "sm_90a",
        }
    }

    /// Whether a card with this (major, minor) compute capability can run the tier.
    pub fn runs_on(self, capability: (u32, u32)) -> bool {
        match self {
            Self::Sm75 => capability >= (7, 5),
            Self::Sm80 => capability >= (8, 0),
            Self::Sm90a => capability == (9, 0),
        }
    }

    /// The most shared memory that a block can have on every card of the tier.
    pub const fn max_shared_bytes(self) -> u32 {
        match self {
            Self::Sm75 => 64 << 10,
            Self::Sm80 => 99 << 10,
            Self::Sm90a => 227 << 10,
        }
    }

    /// What is left of that for dynamic shared memory, if a kernel declares at most a kilobyte for itself. The rest is aligned to one.
    pub const fn dynamic_shared_room(self) -> u32 {
        self.max_shared_bytes() - (1 << 10)
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The tier that the kernel runs as.
///
/// On a GPU it becomes a constant when the driver compiles the kernel, so branches on it cost nothing. That
/// is after Rust's compiler has unrolled its loops: let no index into an array of registers depend on it.
#[inline]
pub fn tier() -> Tier {
    crate::backend::tier()
}
