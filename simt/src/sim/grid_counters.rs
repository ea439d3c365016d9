//! Counters in global memory, at which blocks hand their work to the last of them.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use super::block::Block;
use super::fault::{Checked, mistake};
use super::shadow::Access;
use super::{FaultKind, Site};

/// For each of some clusters, the latest epoch of each thread that has been handed over.
#[derive(Clone, Default)]
pub struct HandedOver(HashMap<u64, Vec<u32>>);

impl HandedOver {
    pub fn has(&self, access: &Access) -> bool {
        let epoch =
            self.0.get(&access.block).and_then(|epochs| epochs.get(usize::from(access.agent)));
        epoch.is_some_and(|&latest| access.epoch <= latest)
    }

    fn join(&mut self, other: impl IntoIterator<Item = (u64, Vec<u32>)>) {
        for (block, epochs) in other {
            let known = self.0.entry(block).or_default();
            known.resize(known.len().max(epochs.len()), 0);
            known.iter_mut().zip(epochs).for_each(|(known, epoch)| *known = epoch.max(*known));
        }
    }
}

/// What has been left at each counter of a launch, by its address.
#[derive(Default)]
pub struct GridCounters(Mutex<HashMap<usize, HandedOver>>);

impl Block<'_> {
    /// Counts this block, and returns the count before it.
    ///
    /// # Safety
    ///
    /// `counter` must be valid, and nothing but this function may use it meanwhile.
    pub unsafe fn count_at(&mut self, counter: *mut u32, blocks: u32, site: Site) -> Checked<u32> {
        let mut counters =
            self.launch.grid_counters.0.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the caller vouches for it, and the lock keeps other blocks out.
        let count = unsafe { &mut *counter };
        let before = *count;
        if before >= blocks || before > 0 && !counters.contains_key(&counter.addr()) {
            let detail = format_args!(
                "the counter is at {before}, but must start at 0 and count {blocks} blocks"
            );
            return mistake(FaultKind::Race, site, detail);
        }
        *count = (before + 1) % blocks;
        let left = counters.entry(counter.addr()).or_default();
        let rank = self.rank();
        left.join(self.handed_over[rank].0.clone());
        left.join([(self.number, self.clocks[self.current].known.epochs().to_vec())]);
        if *count == 0 {
            self.handed_over[rank].join(counters.remove(&counter.addr()).unwrap_or_default().0);
        }
        Ok(before)
    }
}
