//! Copies from global to shared memory that pass through no register (`cp.async`).
//!
//! A thread [`start`]s copies, [`commit`]s them as a group, and later [`wait`]s for the group. Other
//! threads need a barrier after that wait. On `sm_75` the copy is an ordinary load and store.

use bytemuck::Pod;

use crate::space::Space;
use crate::{Shared, View, backend};

/// Starts copying 16 bytes from `source` to `destination`, both aligned to 16.
#[inline]
#[track_caller]
pub fn start<T: Pod, S: Space>(destination: Shared<T>, source: View<T, S>) {
    const { assert!(!S::SHARED, "an asynchronous copy is from global memory") };
    backend::start_copy::<S>(destination.pointer, source.pointer);
}

/// Makes a group of the copies that this thread has started since the last one.
#[inline]
pub fn commit() {
    backend::commit_copies();
}

/// Waits until at most the `PENDING` newest groups of this thread are still under way.
#[inline]
pub fn wait<const PENDING: usize>() {
    backend::wait_for_copies::<PENDING>();
}
