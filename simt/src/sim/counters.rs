//! Barriers that count arrivals, whoever makes them: named barriers and `mbarrier`s.

use std::mem;

use super::block::Block;
use super::clock::Handover;
use super::collectives::Arrival;
use super::fault::{Checked, Line, mistake};
use super::memory::{Pointer, Request};
use super::shadow::Kind;
use super::{FaultKind, Site};
use crate::warp;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Name {
    /// By the rank of its block, and its id there.
    Hardware(usize, u32),
    SharedAddress(u64),
}

pub struct Counter {
    name: Name,
    /// How many arrivals end a phase.
    arrivals: u32,
    arrived: u32,
    /// Bytes that have been announced, less those that have landed.
    missing_bytes: i64,
    phase: u32,
    /// The phase that the latest copy completes on.
    phase_of_last_copy: Option<u32>,
    /// Whether any thread has voted yes in this phase, and in the last.
    has_a_vote: bool,
    had_a_vote: bool,
    this_phase: Handover,
    last_phase: Handover,
    waiting: Vec<(usize, Site)>,
}

impl Counter {
    fn new(name: Name, arrivals: u32) -> Self {
        let (this_phase, last_phase) = Default::default();
        Self {
            name,
            arrivals,
            arrived: 0,
            missing_bytes: 0,
            phase: 0,
            phase_of_last_copy: None,
            has_a_vote: false,
            had_a_vote: false,
            this_phase,
            last_phase,
            waiting: Vec::new(),
        }
    }

    /// Why the phase under way doesn't end.
    fn lack(&self) -> String {
        let Self { phase, arrived, arrivals, missing_bytes, .. } = self;
        let lack = format!("phase {phase} never ends: it has {arrived} of {arrivals} arrivals");
        match self.name {
            Name::Hardware(..) => lack,
            Name::SharedAddress(_) => {
                format!(
                    "{lack}, and lacks {missing_bytes} bytes (the wait is for parity {})",
                    phase % 2
                )
            }
        }
    }
}

impl Block<'_> {
    fn find_counter(&self, name: Name) -> Option<usize> {
        self.counters.iter().position(|counter| counter.name == name)
    }

    fn count_arrival(&mut self, index: usize, site: Site) -> Checked {
        let counter = &mut self.counters[index];
        if counter.arrived == counter.arrivals {
            let detail = format_args!("this phase has had all its {} arrivals", counter.arrivals);
            return mistake(FaultKind::Divergence, site, detail);
        }
        counter.arrived += 1;
        counter.this_phase.give(self.current, &mut self.clocks[self.current]);
        self.end_phase_if_complete(index);
        Ok(())
    }

    fn end_phase_if_complete(&mut self, index: usize) {
        let counter = &mut self.counters[index];
        if counter.arrived < counter.arrivals || counter.missing_bytes != 0 {
            return;
        }
        (counter.arrived, counter.phase) = (0, counter.phase + 1);
        counter.had_a_vote = mem::take(&mut counter.has_a_vote);
        counter.last_phase = mem::take(&mut counter.this_phase);
        counter.last_phase.knowledge.add(self.clocks.len() + index, counter.phase);
        for (thread, _) in counter.waiting.drain(..) {
            counter.last_phase.take(&mut self.clocks[thread]);
            self.runnable.push_back(thread);
        }
    }

    /// Goes on if the phase under way has another `parity`, and otherwise waits for its end.
    fn wait_for_phase(&mut self, index: usize, parity: u32, site: Site) -> Arrival {
        let counter = &mut self.counters[index];
        if counter.phase % 2 == parity {
            counter.waiting.push((self.current, site));
            return Arrival::Waits;
        }
        counter.last_phase.take(&mut self.clocks[self.current]);
        Arrival::GoesOn
    }

    fn named_barrier(&mut self, id: u32, threads: u32) -> usize {
        let name = Name::Hardware(self.rank(), id);
        self.find_counter(name).unwrap_or_else(|| {
            self.counters.push(Counter::new(name, threads));
            self.counters.len() - 1
        })
    }

    /// For a thread that is about to wait there.
    pub fn vote_at_named_barrier(&mut self, id: u32, threads: u32, predicate: bool) {
        let index = self.named_barrier(id, threads);
        self.counters[index].has_a_vote |= predicate;
    }

    /// For a thread that has just left it. The next phase can't end without that thread.
    pub fn outcome_of_vote(&mut self, id: u32, threads: u32) -> bool {
        let index = self.named_barrier(id, threads);
        self.counters[index].had_a_vote
    }

    pub fn arrive_at_named_barrier(
        &mut self,
        id: u32,
        threads: u32,
        waits: bool,
        site: Site,
    ) -> Checked<Arrival> {
        self.count_step(site)?;
        if !(1..16).contains(&id) || threads == 0 || !threads.is_multiple_of(warp::SIZE) {
            let detail = format_args!(
                "barrier {id} for {threads} threads: ids go from 1 to 15, and count whole warps"
            );
            return mistake(FaultKind::Limit, site, detail);
        }
        let index = self.named_barrier(id, threads);
        let counter = &mut self.counters[index];
        if counter.arrived > 0 && counter.arrivals != threads {
            let detail = format_args!(
                "others came to barrier {id} for {} threads, not {threads}",
                counter.arrivals
            );
            return mistake(FaultKind::Divergence, site, detail);
        }
        counter.arrivals = threads;
        let parity = counter.phase % 2;
        self.count_arrival(index, site)?;
        Ok(if waits { self.wait_for_phase(index, parity, site) } else { Arrival::GoesOn })
    }

    /// Treats the barrier's word as written by `init` and read by all else, which finds a use that
    /// isn't ordered after the `init`.
    fn touch_mbarrier(
        &mut self,
        pointer: Pointer,
        kind: Kind,
        site: Site,
    ) -> Checked<Option<usize>> {
        self.access(&Request { pointer, shared: true, bytes: 8, width: 8, kind, site })?;
        Ok(self.find_counter(Name::SharedAddress(pointer.address())))
    }

    fn mbarrier(&mut self, pointer: Pointer, site: Site) -> Checked<usize> {
        let Some(index) = self.find_counter(Name::SharedAddress(pointer.address())) else {
            let detail = format_args!(
                "no mbarrier was initialized here; is init missing, or a barrier after it?"
            );
            return mistake(FaultKind::Unwritten, site, detail);
        };
        self.touch_mbarrier(pointer, Kind::Read, site)?;
        Ok(index)
    }

    pub fn init_mbarrier(&mut self, pointer: Pointer, arrivals: u32, site: Site) -> Checked {
        if self.touch_mbarrier(pointer, Kind::Write, site)?.is_some()
            || !(1..1 << 20).contains(&arrivals)
        {
            let detail = format_args!("an mbarrier is initialized once, for 1 to 2²⁰ − 1 arrivals");
            return mistake(FaultKind::Limit, site, detail);
        }
        self.counters.push(Counter::new(Name::SharedAddress(pointer.address()), arrivals));
        Ok(())
    }

    pub fn arrive_at_mbarrier(
        &mut self,
        pointer: Pointer,
        expected_bytes: u32,
        site: Site,
    ) -> Checked {
        let index = self.mbarrier(pointer, site)?;
        self.counters[index].missing_bytes += i64::from(expected_bytes);
        self.count_arrival(index, site)
    }

    /// Arrives at the same `mbarrier` in the block with this `rank`.
    pub fn arrive_in_block(&mut self, rank: usize, pointer: Pointer, site: Site) -> Checked {
        self.note_visit(rank, self.current, self.clocks[self.current].epoch, site);
        self.arrive_at_mbarrier(self.in_block(rank, pointer, site)?, 0, site)
    }

    pub fn wait_at_mbarrier(
        &mut self,
        pointer: Pointer,
        parity: u32,
        site: Site,
    ) -> Checked<Arrival> {
        let index = self.mbarrier(pointer, site)?;
        Ok(self.wait_for_phase(index, parity % 2, site))
    }

    /// Records `write` as done in the block with this `rank`, by the phase under way there, and returns where its bytes are on the host.
    pub fn land_copy(&mut self, rank: usize, write: Request, barrier: Pointer) -> Checked<*mut u8> {
        let write = &Request { pointer: self.in_block(rank, write.pointer, write.site)?, ..write };
        let index = self.mbarrier(self.in_block(rank, barrier, write.site)?, write.site)?;
        self.check_fenced(write)?;
        let (agent, epoch) = (self.clocks.len() + index, self.counters[index].phase + 1);
        self.note_visit(rank, agent, epoch, write.site);
        let bytes = self.access_as(write, agent, epoch).map_err(|mut mistake| {
            if rank != self.rank() && matches!(mistake.kind, FaultKind::Race | FaultKind::PendingCopy) {
                let block = self.places[rank];
                mistake.kind = FaultKind::Race;
                mistake.detail = format!("it overwrites shared memory of block {block}, which that block has not released to it; a ring must be shared_by the whole cluster, and only one block may fill each part of a stage");
            }
            mistake
        })?;
        let counter = &mut self.counters[index];
        counter.missing_bytes -= write.bytes as i64;
        counter.phase_of_last_copy = Some(counter.phase);
        self.end_phase_if_complete(index);
        Ok(bytes)
    }

    /// Whether a copy has been started whose phase the current thread has yet to see the end of.
    pub fn has_a_bulk_copy_ahead(&self) -> bool {
        let known = &self.clocks[self.current].known;
        (self.clocks.len()..).zip(&self.counters).any(|(agent, counter)| {
            counter.phase_of_last_copy.is_some_and(|phase| !known.has(agent, phase + 1))
        })
    }

    /// With no thread left to run, any that still waits does so for ever. One wait is often only the
    /// result of another, so all are named.
    pub fn check_no_counter_waits(&mut self) -> Checked {
        let mut stuck = self.counters.iter().filter(|counter| !counter.waiting.is_empty());
        let Some(first) = stuck.next() else { return Ok(()) };
        let mut detail = first.lack();
        for other in stuck {
            let (thread, site) = other.waiting[0];
            detail += &format!("; and for thread {thread} at {}, {}", Line(site), other.lack());
        }
        let site;
        (self.current, site) = first.waiting[0];
        mistake(FaultKind::Divergence, site, format_args!("{detail}"))
    }
}
