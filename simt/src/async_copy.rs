//! Copies from global to shared memory that pass through no register (`cp.async`).
//!
//! A thread [`start`]s copies, [`commit`]s them as a group, and later [`wait`]s for the group. Other
//! threads need a barrier after that wait. On `sm_75` the copy is an ordinary load and store.

use bytemuck::Pod;

use crate::{Global, Shared, backend};

/// Starts copying 16 bytes from `source` to `destination`, both aligned to 16.
#[inline]
#[track_caller]
pub fn start<T: Pod>(destination: Shared<T>, source: Global<T>) {
    backend::start_copy(destination.pointer, source.pointer);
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
