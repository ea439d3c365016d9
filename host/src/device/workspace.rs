//! The memory that all ops of a device share, since they never run together.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use launch::Mailbox;

use super::{Device, Region};
use crate::Result;

#[derive(Default)]
pub(super) struct Workspace {
    scratch: Mutex<Option<Region>>,
    counters: Mutex<Option<Region>>,
    pub status: OnceLock<Mailbox>,
    /// Memory that became too small, if it has to be kept.
    outgrown: Option<Mutex<Vec<Region>>>,
}

impl Workspace {
    /// For a caller's stream, where graphs that we know nothing of may still use the old memory.
    pub fn that_frees_nothing() -> Self {
        Self { outgrown: Some(Mutex::default()), ..Self::default() }
    }
}

impl Device {
    /// Memory for what one op passes between its kernels. It is allocated only when it has to grow.
    pub(super) fn scratch(&self, bytes: usize) -> Result<Region> {
        self.at_least(bytes, &self.workspace.scratch)
    }

    /// Zeros for blocks to count on, as in [`simt::grid::is_last_to_arrive`]. Each op leaves zeros behind.
    pub(super) fn counters(&self, count: usize) -> Result<Region> {
        let bytes = count.saturating_mul(size_of::<u32>());
        Ok(self.at_least(bytes, &self.workspace.counters)?.part(0, bytes))
    }

    /// The region that is `kept`, or a new one in its place if it is too small.
    fn at_least(&self, bytes: usize, kept: &Mutex<Option<Region>>) -> Result<Region> {
        let mut kept = lock(kept);
        let region = match (kept.take(), &self.workspace.outgrown) {
            (Some(region), _) if region.len() >= bytes => region,
            (Some(small), Some(outgrown)) => {
                // Doubling keeps all the old ones together smaller than the newest.
                let bytes = bytes.max(2 * small.len());
                lock(outgrown).push(small);
                self.allocate(bytes)?
            }
            (small, _) => {
                drop(small);
                self.allocate(bytes)?
            }
        };
        Ok(kept.insert(region).clone())
    }
}

/// A panic on another thread leaves nothing here half done.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
