//! Where threads wait for each other: barriers, and the exchanges inside a warp.

use std::collections::VecDeque;
use std::ops::Range;

use super::block::Block;
use super::clock::Clock;
use super::fault::{Checked, Line, mistake};
use super::{FaultKind, Site};
use crate::warp;

const LANES: usize = warp::SIZE as usize;

/// Whether a thread goes on after arriving, or waits to be made runnable again.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Arrival {
    Last,
    Early,
}

/// A meeting point for a fixed set of threads.
pub struct Barrier {
    members: Range<usize>,
    waiting: Vec<usize>,
    /// The call at which they wait.
    site: Option<Site>,
}

impl Barrier {
    pub fn new(members: Range<usize>) -> Self {
        Self { members, waiting: Vec::new(), site: None }
    }

    fn arrive(
        &mut self,
        thread: usize,
        site: Site,
        runnable: &mut VecDeque<usize>,
    ) -> Checked<Arrival> {
        let expected = *self.site.get_or_insert(site);
        if !std::ptr::eq(expected, site) && expected != site {
            let other = self.waiting[0];
            let detail = format_args!("thread {other} waits at {} instead", Line(expected));
            return mistake(FaultKind::Divergence, site, detail);
        }
        if self.waiting.len() + 1 < self.members.len() {
            self.waiting.push(thread);
            return Ok(Arrival::Early);
        }
        // Running them next keeps one warp's stacks in the CPU's cache.
        self.waiting.drain(..).rev().for_each(|thread| runnable.push_front(thread));
        self.site = None;
        Ok(Arrival::Last)
    }
}

pub struct Warp {
    barrier: Barrier,
    /// What the lanes put in, by turns: the last lane to arrive runs on to the next exchange
    /// before the others have read this one.
    values: [[u32; LANES]; 2],
    turn: usize,
}

impl Warp {
    pub fn new(threads: Range<usize>) -> Self {
        Self { barrier: Barrier::new(threads), values: [[0; LANES]; 2], turn: 0 }
    }
}

impl Block<'_> {
    pub fn lane(&self) -> usize {
        self.current % LANES
    }

    pub fn arrive_at_block_barrier(&mut self, site: Site) -> Checked<Arrival> {
        let arrival = self.barrier.arrive(self.current, site, &mut self.runnable)?;
        if arrival == Arrival::Last {
            Clock::meet(&mut self.clocks, 0);
        }
        Ok(arrival)
    }

    pub fn arrive_at_warp_barrier(&mut self, site: Site) -> Checked<Arrival> {
        let barrier = &mut self.warps[self.current / LANES].barrier;
        let arrival = barrier.arrive(self.current, site, &mut self.runnable)?;
        if arrival == Arrival::Last {
            Clock::meet(&mut self.clocks[barrier.members.clone()], barrier.members.start);
        }
        Ok(arrival)
    }

    /// Puts `value` into an exchange. Once all have arrived, [`Self::exchanged`] has the values.
    pub fn arrive_at_exchange(&mut self, value: u32, site: Site) -> Checked<Arrival> {
        let warp = &mut self.warps[self.current / LANES];
        warp.values[warp.turn][self.current % LANES] = value;
        let arrival = warp.barrier.arrive(self.current, site, &mut self.runnable)?;
        if arrival == Arrival::Last {
            warp.turn ^= 1;
        }
        Ok(arrival)
    }

    /// What each lane put into the exchange that the current thread has just left.
    pub fn exchanged(&self) -> &[u32] {
        let warp = &self.warps[self.current / LANES];
        &warp.values[warp.turn ^ 1][..warp.barrier.members.len()]
    }

    /// With no thread left to run, any that still waits does so for ever.
    pub fn check_none_waits(&mut self) -> Checked {
        let barriers = self.warps.iter().map(|warp| &warp.barrier).chain([&self.barrier]);
        for Barrier { members, waiting, site } in barriers {
            let (Some(site), Some(absent)) =
                (site, members.clone().find(|thread| !waiting.contains(thread)))
            else {
                continue;
            };
            self.current = waiting[0];
            let (absent, present, all) = (self.thread_place(absent), waiting.len(), members.len());
            let detail =
                format_args!("{present} of {all} threads wait here; thread {absent} never comes");
            return mistake(FaultKind::Divergence, site, detail);
        }
        Ok(())
    }
}
