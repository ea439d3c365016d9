//! Integer atomics, on global and shared memory.

use bytemuck::Pod;

use crate::space::Writable;
use crate::{View, backend};

mod sealed {
    pub trait Sealed {
        const IS_SIGNED: bool;

        /// Its bits, with zeros above them.
        fn to_bits(self) -> u64;

        /// The low bits of `bits`.
        fn from_bits(bits: u64) -> Self;
    }
}

/// What atomics work on: `u32`, `i32`, `u64` and `i64`.
///
/// Floats are left out on purpose: their sum depends on the order of arrival, so it changes from run to run.
pub trait Integer: sealed::Sealed + Pod + Ord {}

macro_rules! integers {
    ($($type:ty as $unsigned:ty),*) => {$(
        impl Integer for $type {}

        impl sealed::Sealed for $type {
            const IS_SIGNED: bool = <$type>::MIN != 0;

            #[inline]
            fn to_bits(self) -> u64 {
                u64::from(self as $unsigned)
            }

            #[inline]
            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}

integers!(u32 as u32, i32 as u32, u64 as u64, i64 as u64);

/// How an atomic combines the element with its operand.
#[derive(Clone, Copy)]
pub(crate) enum Update<T> {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    Exchange,
    /// An exchange, if the element is this.
    CompareAndSwap(T),
}

macro_rules! atomics {
    ($($(#[$doc:meta])* $name:ident: $update:ident;)*) => {$(
        $(#[$doc])*
        #[inline]
        #[track_caller]
        pub fn $name(self, index: impl crate::Index, value: T) -> T {
            backend::atomic::<T, S>(self.offset(index).pointer, Update::$update, value)
        }
    )*};
}

/// Each of these changes one element in a single step, and returns what it held before.
///
/// Any threads of any blocks may use atomics on one element at once. They order no other access, as in
/// CUDA: a load or a store of that element races with them unless a barrier lies between.
impl<T: Integer, S: Writable> View<T, S> {
    atomics! {
        /// Adds `value`, wrapping around (`atomicAdd`).
        atomic_add: Add;
        /// Keeps the lesser of the element and `value` (`atomicMin`).
        atomic_min: Min;
        /// Keeps the greater of the element and `value` (`atomicMax`).
        atomic_max: Max;
        /// Keeps the bits that `value` has too (`atomicAnd`).
        atomic_and: And;
        /// Sets the bits of `value` (`atomicOr`).
        atomic_or: Or;
        /// Flips the bits of `value` (`atomicXor`).
        atomic_xor: Xor;
        /// Stores `value` (`atomicExch`).
        atomic_exchange: Exchange;
    }

    /// Compares and swaps: stores `value` if the element is `expected` (`atomicCAS`).
    #[inline]
    #[track_caller]
    pub fn atomic_cas(self, index: impl crate::Index, expected: T, value: T) -> T {
        backend::atomic::<T, S>(self.offset(index).pointer, Update::CompareAndSwap(expected), value)
    }
}
