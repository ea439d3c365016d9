//! Overlapping a kernel with the one before it (programmatic dependent launch).
//!
//! Ordinarily a kernel starts once the previous one has ended, and the memory system idles in
//! between. On `sm_90a`, a launch marked [`overlapping`](crate::LaunchConfig::overlapping) may start
//! sooner. It can then fetch data that no kernel is writing, such as weights, but must call
//! [`wait_for_previous`] before it touches anything else. On other tiers both functions do nothing.

use crate::backend;

/// Waits until the kernels before this one have ended and their writes are visible
/// (`griddepcontrol.wait`).
#[inline]
pub fn wait_for_previous() {
    backend::wait_for_previous();
}

/// Lets the next kernel start, once every block of this one has said so or has ended
/// (`griddepcontrol.launch_dependents`). It affects speed alone.
#[inline]
pub fn allow_next() {
    backend::allow_next();
}
