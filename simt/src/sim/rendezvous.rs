//! Where a fixed set of threads meets: a warp, a warpgroup or the whole block.

use std::mem;
use std::ops::Range;

use super::block::Block;
use super::clock::Handover;
use super::fault::{Checked, Line, mistake};
use super::{FaultKind, Site};
use crate::{warp, warpgroup};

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
}

impl Scope {
    pub const ALL: [Self; 3] = [Self::Warp, Self::Warpgroup, Self::Block];

    /// The threads of a full team.
    pub fn size(self) -> usize {
        match self {
            Self::Warp => warp::SIZE as usize,
            Self::Warpgroup => warpgroup::SIZE as usize,
            Self::Block => 1024,
        }
    }

    /// The teams of a block of `threads`.
    pub fn teams(self, threads: usize) -> Vec<Team> {
        let team =
            |first| Team { members: first..threads.min(first + self.size()), ..Team::default() };
        (0..threads).step_by(self.size()).map(team).collect()
    }
}

#[derive(Default)]
pub struct Team {
    members: Range<usize>,
    waiting: Vec<usize>,
    /// The call at which they wait.
    site: Option<Site>,
    /// The words that each member has brought to this meeting, member after member.
    brought: Vec<u32>,
    /// What came of the last one. All have read it by the time that they have all arrived again.
    outcome: Vec<u32>,
}

impl Block<'_> {
    pub fn lane(&self) -> usize {
        self.current % Scope::Warp.size()
    }

    fn team(&mut self, scope: Scope) -> &mut Team {
        &mut self.teams[scope as usize][self.current / scope.size()]
    }

    fn arrive(&mut self, scope: Scope, site: Site) -> Checked<Arrival> {
        let team = &mut self.teams[scope as usize][self.current / scope.size()];
        let expected = *team.site.get_or_insert(site);
        if !std::ptr::eq(expected, site) && expected != site {
            let detail =
                format_args!("thread {} waits at {} instead", team.waiting[0], Line(expected));
            return mistake(FaultKind::Divergence, site, detail);
        }
        if team.waiting.len() + 1 < team.members.len() {
            team.waiting.push(self.current);
            return Ok(Arrival::Waits);
        }
        // Running them next keeps one warp's stacks in the CPU's cache.
        team.waiting.drain(..).rev().for_each(|thread| self.runnable.push_front(thread));
        team.site = None;
        if let Some(recorder) = &mut self.recorder {
            recorder.close(team.members.clone());
        }
        Ok(Arrival::GoesOn)
    }

    /// A meeting that orders memory.
    pub fn arrive_at_barrier(&mut self, scope: Scope, site: Site) -> Checked<Arrival> {
        let arrival = self.arrive(scope, site)?;
        if arrival == Arrival::GoesOn {
            let members = self.team(scope).members.clone();
            Handover::among(&mut self.clocks[members.clone()], members.start);
        }
        Ok(arrival)
    }

    /// A meeting that exchanges registers. The last to arrive runs `combine` on what all have brought,
    /// and the shared memory; [`Self::outcome`] then has the result.
    pub fn arrive_with(
        &mut self,
        scope: Scope,
        site: Site,
        words: &[u32],
        combine: impl FnOnce(&mut Vec<u32>, &[u8]),
    ) -> Checked<Arrival> {
        let (arrival, member) = (self.arrive(scope, site)?, self.current % scope.size());
        let team = &mut self.teams[scope as usize][self.current / scope.size()];
        team.brought.resize(team.members.len() * words.len(), 0);
        team.brought[member * words.len()..][..words.len()].copy_from_slice(words);
        if arrival == Arrival::GoesOn {
            combine(&mut team.brought, self.shared.bytes());
            mem::swap(&mut team.brought, &mut team.outcome);
        }
        Ok(arrival)
    }

    /// What came of the exchange that the current thread has just left.
    pub fn outcome(&mut self, scope: Scope) -> &[u32] {
        &self.team(scope).outcome
    }

    /// Tensor cores have no meaning for a team that the end of the block cuts short.
    pub fn check_team_is_whole(&mut self, scope: Scope, site: Site) -> Checked {
        let (present, needed) = (self.team(scope).members.len(), scope.size());
        if present == needed {
            return Ok(());
        }
        mistake(
            FaultKind::Divergence,
            site,
            format_args!("the block ends after {present} of the {needed} threads needed here"),
        )
    }

    /// With no thread left to run, any that still waits does so for ever.
    pub fn check_no_team_waits(&mut self) -> Checked {
        for Team { members, waiting, site, .. } in self.teams.iter().flatten() {
            let Some(site) = site else { continue };
            let absent =
                members.clone().find(|thread| !waiting.contains(thread)).unwrap_or_default();
            self.current = waiting[0];
            let (absent, present, all) = (self.thread_place(absent), waiting.len(), members.len());
            let detail =
                format_args!("{present} of {all} threads wait here; thread {absent} never comes");
            return mistake(FaultKind::Divergence, site, detail);
        }
        Ok(())
    }
}
