//! What all blocks of one launch share.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use super::fault::Checked;
use super::grid_counters::GridCounters;
use super::headroom;
use super::profile::{ProfileOptions, Tally};
use super::shadow::{GRANULE, History};
use crate::host::Buffer;
use crate::{LaunchConfig, Tier};

pub struct Launch {
    pub kernel: &'static str,
    pub config: LaunchConfig,
    pub tier: Tier,
    pub grid_counters: GridCounters,
    /// The counts of the blocks that have ended, if a profile is wanted.
    pub tally: Option<Mutex<Tally>>,
    pub options: ProfileOptions,
    /// Memory that no argument can write has no races, so only these have a history.
    writable: Vec<GlobalShadow>,
    /// What earlier kernels may still be using, among this one's buffers.
    in_flight: Vec<Buffer>,
}

impl Launch {
    pub fn new(
        kernel: &'static str,
        config: LaunchConfig,
        tier: Tier,
        buffers: &[Buffer],
        in_flight: &HashSet<Buffer>,
    ) -> Checked<Self> {
        let writable = buffers.iter().filter(|buffer| buffer.writable);
        let writable =
            writable.map(|buffer| GlobalShadow::new(&buffer.addresses)).collect::<Checked<_>>()?;
        let concerns_us = |earlier: &&Buffer| buffers.iter().any(|ours| conflict(earlier, ours));
        Ok(Self {
            kernel,
            config,
            tier,
            grid_counters: GridCounters::default(),
            tally: None,
            options: ProfileOptions::default(),
            writable,
            in_flight: in_flight.iter().filter(concerns_us).cloned().collect(),
        })
    }

    /// The use that an earlier kernel makes of this memory, if it can't go on at the same time.
    pub fn earlier_use(&self, addresses: Range<u64>, writes: bool) -> Option<&Buffer> {
        let access = Buffer { addresses, writable: writes };
        self.in_flight.iter().find(|earlier| conflict(earlier, &access))
    }

    /// Runs `update` on the history of the granule at `address`, if it has one.
    pub fn with_history<R>(
        &self,
        address: u64,
        update: impl FnOnce(&mut History) -> R,
    ) -> Checked<Option<R>> {
        let granule = address / GRANULE;
        let shadow = self.writable.iter().find(|shadow| shadow.granules.contains(&granule));
        let Some(shadow) = shadow else { return Ok(None) };
        let index = (granule - shadow.granules.start) as usize;
        let mut page = shadow.pages[index / PAGE].lock().unwrap_or_else(PoisonError::into_inner);
        // An access adds at most one record, and the first to a page adds the page.
        headroom::claim(size_of::<History>() * if page.is_empty() { PAGE } else { 1 })?;
        page.resize_with(PAGE, History::default);
        Ok(Some(update(&mut page[index % PAGE])))
    }
}

fn conflict(a: &Buffer, b: &Buffer) -> bool {
    (a.writable || b.writable)
        && a.addresses.start < b.addresses.end
        && b.addresses.start < a.addresses.end
}

/// The granules under one lock. A page is allocated when it is first touched.
const PAGE: usize = 64;

struct GlobalShadow {
    granules: Range<u64>,
    pages: Vec<Mutex<Vec<History>>>,
}

impl GlobalShadow {
    fn new(addresses: &Range<u64>) -> Checked<Self> {
        let granules = addresses.start / GRANULE..addresses.end.div_ceil(GRANULE);
        let pages = (granules.end - granules.start).div_ceil(PAGE as u64);
        headroom::claim(pages as usize * size_of::<Mutex<Vec<History>>>())?;
        Ok(Self { granules, pages: (0..pages).map(|_| Mutex::default()).collect() })
    }
}
