//! Atomics, which are sound for the same reason as [loads and stores](super::memory).

use core::arch::asm;

use super::Pointer;
use super::memory::access;
use crate::Integer;
use crate::atomic::Update;
use crate::space::Space;

/// Defines the atomics of one width.
macro_rules! atomics {
    ($name:ident, $word:ty, $bits:literal, $register:ident) => {
        #[inline]
        fn $name<T: Integer, S: Space>(at: Pointer, update: Update<T>, value: $word) -> $word {
            let before;
            macro_rules! atom {
                ($operation:literal) => {
                    access!(S, at, "atom", concat!($operation, $bits, " {before}, [{at}], {value};"),
                        before = out($register) before, value = in($register) value, options(nostack))
                };
            }
            match update {
                Update::Add => atom!(".add.u"),
                Update::Min if T::IS_SIGNED => atom!(".min.s"),
                Update::Min => atom!(".min.u"),
                Update::Max if T::IS_SIGNED => atom!(".max.s"),
                Update::Max => atom!(".max.u"),
                Update::And => atom!(".and.b"),
                Update::Or => atom!(".or.b"),
                Update::Xor => atom!(".xor.b"),
                Update::Exchange => atom!(".exch.b"),
                Update::CompareAndSwap(expected) => {
                    access!(S, at, "atom", concat!(".cas.b", $bits, " {before}, [{at}], {expected}, {value};"),
                        before = out($register) before, expected = in($register) expected.to_bits() as $word,
                        value = in($register) value, options(nostack))
                }
            }
            before
        }
    };
}

atomics!(atomic_32, u32, "32", reg32);
atomics!(atomic_64, u64, "64", reg64);

#[inline]
pub fn atomic<T: Integer, S: Space>(at: Pointer, update: Update<T>, value: T) -> T {
    T::from_bits(if size_of::<T>() == size_of::<u32>() {
        atomic_32::<T, S>(at, update, value.to_bits() as u32).into()
    } else {
        atomic_64::<T, S>(at, update, value.to_bits())
    })
}
