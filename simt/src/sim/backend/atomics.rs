//! Atomics, which the blocks on several CPU threads make at once.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::{Pointer, lane_access};
use crate::Integer;
use crate::atomic::Update;
use crate::sim::shadow::Kind;
use crate::space::Space;

#[track_caller]
pub fn atomic<T: Integer, S: Space>(pointer: Pointer, update: Update<T>, value: T) -> T {
    let place = lane_access(pointer, S::SHARED, size_of::<T>(), size_of::<T>(), Kind::Atomic);
    let updated = |bits: u64| match update {
        Update::Add => bits.wrapping_add(value.to_bits()),
        Update::Min => T::from_bits(bits).min(value).to_bits(),
        Update::Max => T::from_bits(bits).max(value).to_bits(),
        Update::And => bits & value.to_bits(),
        Update::Or => bits | value.to_bits(),
        Update::Xor => bits ^ value.to_bits(),
        Update::CompareAndSwap(expected) if expected.to_bits() != bits => bits,
        Update::Exchange | Update::CompareAndSwap(_) => value.to_bits(),
    };
    // SAFETY: the bytes are aligned and lie in memory that the launch vouched for. Any access to them
    // that could be under way is an atomic too, or the check would have stopped this one.
    T::from_bits(unsafe {
        if size_of::<T>() == size_of::<u32>() {
            let narrow = |bits: u32| updated(bits.into()) as u32;
            AtomicU32::from_ptr(place.cast()).update(Relaxed, Relaxed, narrow).into()
        } else {
            AtomicU64::from_ptr(place.cast()).update(Relaxed, Relaxed, updated)
        }
    })
}
