//! A *cluster*: a few blocks that are sure to run at the same time, on neighbouring multiprocessors (`sm_90a`).
//!
//! So they may wait for one another, as other blocks must not. And they can share what they read: with
//! [`multicast`](crate::barrier::MBarrier::multicast), one read of global memory fills the shared memory
//! of them all. A launch asks for them with [`LaunchConfig::cluster`](crate::LaunchConfig::cluster). Without
//! that, and on older tiers, each block is a cluster of one.
//!
//! A block's shared memory exists only while the block runs. So a kernel that reaches into another's
//! needs a [`sync`] once its barriers are set up, and another before it ends.

use crate::backend;

/// The blocks in a cluster.
#[inline]
pub fn size() -> u32 {
    backend::cluster_size()
}

/// This block's number in its cluster, where x counts fastest.
#[inline]
pub fn rank() -> u32 {
    backend::cluster_rank()
}

/// Waits until every thread of the cluster is here. What they did with shared memory before, all can rely on after.
///
/// For global memory it is only a `sync_threads` of each block. More would take a microsecond, to wait for all stores to land.
#[inline]
#[track_caller]
pub fn sync() {
    backend::sync_cluster();
}
