//! What reaches beyond a block: to the kernel before, and to the other blocks of the grid.
//!
//! Ordinarily a kernel starts once the previous one has ended, and the memory system idles in
//! between. On `sm_90a`, a launch marked [`overlapping`](crate::LaunchConfig::overlapping) may start
//! sooner (programmatic dependent launch). It can then fetch data that no kernel is writing, such as
//! weights, but must call [`wait_for_previous`] before it touches anything else. On other tiers that
//! and [`allow_next`] do nothing.

use crate::{GlobalMut, backend, thread};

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

/// Counts this block as one of `blocks` that arrive at `counter`, and tells whether it is the last.
///
/// The last can read all that the others wrote before they came. No block waits, which is as well:
/// they may not be running at the same time. The counter must start at zero, and ends at zero again.
/// Every thread of a block that extends along x alone must reach the same call.
#[inline]
#[track_caller]
pub fn is_last_to_arrive(counter: GlobalMut<u32>, blocks: u32) -> bool {
    thread::sync_threads();
    let is_last =
        thread::thread_idx_x() == 0 && backend::count_block(counter.pointer, blocks) == blocks - 1;
    thread::sync_threads_or(is_last)
}
