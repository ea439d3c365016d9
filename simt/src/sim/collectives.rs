//! Barriers and collectives: calls at which a warp, a warpgroup, a block or a whole cluster must converge.

use std::mem;
use std::ops::Range;

use super::block::Block;
use super::clock::Handover;
use super::cluster::MOST_THREADS;
use super::fault::{Checked, Line, mistake};
use super::{FaultKind, Site};
use crate::{LaunchConfig, warp, warpgroup};

/// Whether a thread goes on after arriving, or waits to be made runnable again.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Arrival {
    GoesOn,
    Waits,
}

#[derive(Clone, Copy)]
pub enum Scope {
    Warp,
    Warpgroup,
    Block,
    Cluster,
}

impl Scope {
    pub const ALL: [Self; 4] = [Self::Warp, Self::Warpgroup, Self::Block, Self::Cluster];

    /// The threads of a full group.
    pub fn size(self) -> usize {
        match self {
            Self::Warp => warp::SIZE as usize,
            Self::Warpgroup => warpgroup::SIZE as usize,
            Self::Block => MOST_THREADS,
            Self::Cluster => MOST_THREADS * LaunchConfig::MOST_IN_A_CLUSTER as usize,
        }
    }

    /// The groups of the `threads` with these numbers, in order. Those between two blocks are empty.
    pub fn groups(self, threads: &[usize]) -> Vec<ThreadGroup> {
        let mut groups = Vec::new();
        for members in threads.chunk_by(|a, b| a / self.size() == b / self.size()) {
            groups.resize_with(members[0] / self.size(), ThreadGroup::default);
            let numbers = members[0]..members[members.len() - 1] + 1;
            groups.push(ThreadGroup {
                members: numbers,
                count: members.len(),
                ..ThreadGroup::default()
            });
        }
        groups
    }
}

#[derive(Default)]
pub struct ThreadGroup {
    /// Those of a cluster have gaps, where its blocks meet.
    members: Range<usize>,
    count: usize,
    waiting: Vec<usize>,
    /// The call at which they wait.
    site: Option<Site>,
    /// The words that each member has brought to this collective, member after member.
    brought: Vec<u32>,
    /// What came of the last one. All have read it by the time that they have all arrived again.
    outcome: Vec<u32>,
}

impl Block<'_> {
    pub fn lane(&self) -> usize {
        self.current % Scope::Warp.size()
    }

    fn group(&mut self, scope: Scope) -> &mut ThreadGroup {
        &mut self.groups[scope as usize][self.current / scope.size()]
    }

    fn arrive(&mut self, scope: Scope, site: Site) -> Checked<Arrival> {
        self.count_step(site)?;
        let group = &mut self.groups[scope as usize][self.current / scope.size()];
        let expected = *group.site.get_or_insert(site);
        if !std::ptr::eq(expected, site) && expected != site {
            let detail =
                format_args!("thread {} waits at {} instead", group.waiting[0], Line(expected));
            return mistake(FaultKind::Divergence, site, detail);
        }
        if group.waiting.len() + 1 < group.count {
            group.waiting.push(self.current);
            return Ok(Arrival::Waits);
        }
        // Running them next keeps one warp's stacks in the CPU's cache.
        group.waiting.drain(..).rev().for_each(|thread| self.runnable.push_front(thread));
        group.site = None;
        if let Some(recorder) = &mut self.recorder {
            recorder.close(group.members.clone());
        }
        Ok(Arrival::GoesOn)
    }

    /// A barrier, which orders memory.
    pub fn arrive_at_barrier(&mut self, scope: Scope, site: Site) -> Checked<Arrival> {
        let arrival = self.arrive(scope, site)?;
        if arrival == Arrival::GoesOn {
            let members = self.group(scope).members.clone();
            Handover::among(&mut self.clocks[members.clone()], members.start);
        }
        Ok(arrival)
    }

    /// A collective, which exchanges registers. The last to arrive runs `combine` on what all have brought,
    /// and the shared memory; [`Self::outcome`] then has the result.
    pub fn arrive_with(
        &mut self,
        scope: Scope,
        site: Site,
        words: &[u32],
        combine: impl FnOnce(&mut Vec<u32>, &[u8]),
    ) -> Checked<Arrival> {
        let (arrival, member) = (self.arrive(scope, site)?, self.current % scope.size());
        let group = &mut self.groups[scope as usize][self.current / scope.size()];
        group.brought.resize(group.count * words.len(), 0);
        group.brought[member * words.len()..][..words.len()].copy_from_slice(words);
        if arrival == Arrival::GoesOn {
            combine(&mut group.brought, self.shared.bytes());
            mem::swap(&mut group.brought, &mut group.outcome);
        }
        Ok(arrival)
    }

    /// What came of the exchange that the current thread has just left.
    pub fn outcome(&mut self, scope: Scope) -> &[u32] {
        &self.group(scope).outcome
    }

    /// Tensor cores have no meaning for a group that the end of the block cuts short.
    pub fn check_group_is_whole(&mut self, scope: Scope, site: Site) -> Checked {
        let (present, needed) = (self.group(scope).count, scope.size());
        if present == needed {
            return Ok(());
        }
        mistake(
            FaultKind::Divergence,
            site,
            format_args!(
                "the block ends after {present} of the {needed} threads needed here, which start at a multiple of that"
            ),
        )
    }

    /// With no thread left to run, any that still waits does so for ever.
    pub fn check_no_group_waits(&mut self) -> Checked {
        for ThreadGroup { members, count, waiting, site, .. } in self.groups.iter().flatten() {
            let Some(site) = site else { continue };
            let exists =
                |thread: &usize| thread % MOST_THREADS < self.launch.config.block.count() as usize;
            let mut members = members.clone().filter(exists);
            let absent = members.find(|thread| !waiting.contains(thread)).unwrap_or_default();
            self.current = waiting[0];
            let its_block = match absent / MOST_THREADS {
                rank if rank == self.rank() => String::new(),
                rank => format!(" of block {}", self.places[rank]),
            };
            let (absent, present) = (self.thread_place(absent), waiting.len());
            let detail = format_args!(
                "{present} of {count} threads wait here; thread {absent}{its_block} never comes"
            );
            return mistake(FaultKind::Divergence, site, detail);
        }
        Ok(())
    }
}
