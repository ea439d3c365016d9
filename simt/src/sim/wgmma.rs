//! The `wgmma`s that have been issued and not waited for, and the registers and memory that they use.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::panic::Location;

use super::block::Block;
use super::fault::{Checked, Line, mistake};
use super::memory::{Pointer, Request};
use super::profile::Call;
use super::scheduler::{checked, with_block};
use super::shadow::Kind;
use super::{FaultKind, Site};
use crate::{warp, warpgroup};

/// One thread's groups of `wgmma`s, which are numbered as they are issued, and end in that order.
#[derive(Clone, Default)]
pub struct Wgmmas {
    ended: usize,
    in_flight: VecDeque<Group>,
}

#[derive(Clone)]
struct Group {
    /// All of B.
    tile: Range<u64>,
    /// The part of B whose reading is put down to this thread.
    read: Request,
    /// The thread's epoch when it issued the group.
    epoch: u32,
}

impl Block<'_> {
    /// Starts a group that reads `bytes` of shared memory at `b`, and returns its number.
    pub fn issue_wgmma(&mut self, b: Pointer, bytes: usize, site: Site) -> Checked<usize> {
        // Each warp reads the whole tile, so its lanes divide the checks among them.
        let lane_bytes = bytes / warp::SIZE as usize;
        let pointer = b.add(self.lane() * lane_bytes);
        let read =
            Request { pointer, shared: true, bytes: lane_bytes, width: 16, kind: Kind::Read, site };
        self.check_fenced(&read)?;
        self.access(&read)?;
        self.note_product(Call::Wgmma);
        let (tile, epoch) =
            (b.address()..b.address() + bytes as u64, self.clocks[self.current].epoch);
        let wgmmas = &mut self.wgmmas[self.current];
        wgmmas.in_flight.push_back(Group { tile, read, epoch });
        Ok(wgmmas.ended + wgmmas.in_flight.len() - 1)
    }

    /// Ends all but the latest `pending` groups.
    pub fn wait_for_wgmmas(&mut self, pending: usize) -> Checked {
        let thread = self.current;
        while self.wgmmas[thread].in_flight.len() > pending
            && let Some(group) = self.wgmmas[thread].in_flight.pop_front()
        {
            self.wgmmas[thread].ended += 1;
            // B has been read until now, so a barrier that came in between doesn't free it.
            if group.epoch != self.clocks[thread].epoch {
                self.access(&group.read)?;
            }
        }
        Ok(())
    }

    /// A `write` to shared memory must stay clear of what tensor cores are reading.
    pub fn check_no_wgmma_reads(&self, write: &Request) -> Checked {
        let written = write.addresses();
        // The threads of a warpgroup issue the same groups, so the first speaks for all.
        let first_threads = self.wgmmas.iter().step_by(warpgroup::SIZE as usize);
        let mut groups = first_threads.flat_map(|wgmmas| &wgmmas.in_flight);
        match groups.find(|group| group.tile.start < written.end && written.start < group.tile.end)
        {
            Some(group) => {
                let there = Line(group.read.site);
                let detail = format_args!("it overwrites B, which the wgmma at {there} is reading");
                mistake(FaultKind::PendingMma, write.site, detail)
            }
            None => Ok(()),
        }
    }

    /// For a thread that has come to its end.
    pub fn check_no_wgmma_in_flight(&self) -> Checked {
        let Some(group) = self.wgmmas[self.current].in_flight.front() else { return Ok(()) };
        let detail = format_args!("the thread ends while this wgmma is in flight");
        mistake(FaultKind::PendingMma, group.read.site, detail)
    }
}

/// Goes with a tile of registers, and says which `wgmma` has the use of them.
pub struct InFlight(Cell<Option<Mark>>);

#[derive(Clone, Copy)]
struct Mark {
    group: usize,
    site: Site,
    /// Accumulators come back only through a wait that names them, and an operand through any.
    is_accumulators: bool,
}

impl Mark {
    fn has_ended(self) -> bool {
        with_block(|block| self.group < block.wgmmas[block.current].ended)
    }
}

impl InFlight {
    pub const fn new() -> Self {
        Self(Cell::new(None))
    }

    pub fn mark_operand(&self, group: usize, site: Site) {
        self.0.set(Some(Mark { group, site, is_accumulators: false }));
    }

    pub fn mark_accumulators(&self, group: usize, site: Site) {
        self.0.set(Some(Mark { group, site, is_accumulators: true }));
    }

    pub fn clear_if_ended(&self) {
        self.0.set(self.0.get().filter(|mark| !mark.has_ended()));
    }

    /// Stops the kernel if the registers aren't the thread's own. `action` is what it does to them.
    #[inline]
    #[track_caller]
    pub fn check(&self, action: &str) {
        if let Some(mark) = self.0.get() {
            check_marked(mark, action, Location::caller());
        }
    }
}

fn check_marked(mark: Mark, action: &str, site: Site) {
    let why = match (mark.has_ended(), mark.is_accumulators) {
        (true, false) => return,
        (true, true) => "and no warpgroup::wait has named them since it ended",
        (false, _) => "which is still in flight",
    };
    let there = Line(mark.site);
    let detail = format_args!("it {action} of the wgmma at {there}, {why}");
    checked(|_| mistake(FaultKind::PendingMma, site, detail))
}

/// An assignment to a whole tile shows only as the end of the old one, which has no line of its own.
impl Drop for InFlight {
    #[inline]
    fn drop(&mut self) {
        // After a fault, the threads that were stopped are unwound with whatever they had in flight.
        if let Some(mark) = self.0.get()
            && !std::thread::panicking()
            && !mark.has_ended()
        {
            let what = if mark.is_accumulators { "accumulators are" } else { "A operand is" };
            let detail = format_args!(
                "this wgmma is still in flight when its {what} overwritten or out of scope"
            );
            checked(|_| mistake(FaultKind::PendingMma, mark.site, detail))
        }
    }
}
