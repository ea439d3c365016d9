//! The `wgmma`s that have been issued and not waited for, and the registers and memory that they use.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::panic::Location;

use smallvec::{SmallVec, smallvec};

use super::block::Block;
use super::fault::{Checked, Line, mistake};
use super::memory::{Pointer, Request};
use super::profile::Call;
use super::scheduler::{checked, with_block};
use super::shadow::Kind;
use super::{FaultKind, Site};
use crate::tensor::{Layout, SwizzledTile, TILE_ROW_BYTES};
use crate::{warp, warpgroup};

/// One thread's groups of `wgmma`s, which are numbered as they are issued, and end in that order.
#[derive(Clone, Default)]
pub struct Wgmmas {
    ended: usize,
    in_flight: VecDeque<Group>,
}

#[derive(Clone)]
struct Group {
    /// B, and A if that is in shared memory too.
    operands: SmallVec<[Operand; 3]>,
    site: Site,
    /// The thread's epoch when it issued the group.
    epoch: u32,
}

#[derive(Clone)]
struct Operand {
    name: char,
    tile: Range<u64>,
    /// The part whose reading is put down to this thread.
    read: Request,
}

/// An operand in shared memory. A *chunk* of it is eight values of a row.
#[derive(Clone, Copy)]
pub(super) struct SharedMatrix {
    /// A or B.
    pub name: char,
    pub start: Pointer,
    pub rows: usize,
    pub layout: Layout,
}

impl SharedMatrix {
    pub fn alignment(self) -> usize {
        if let Layout::Swizzled { .. } = self.layout { 1024 } else { 16 }
    }

    /// Those of a row.
    pub fn chunks(self) -> usize {
        if let Layout::Swizzled { panels } = self.layout { 8 * panels as usize } else { 8 }
    }

    pub fn address_of(self, row: usize, chunk: usize) -> usize {
        self.start.address() as usize + self.offset_of(row as u32, chunk as u32)
    }

    fn offset_of(self, row: u32, chunk: u32) -> usize {
        let offset = match self.layout {
            Layout::Swizzled { .. } => {
                chunk / 8 * self.rows as u32 * TILE_ROW_BYTES
                    + SwizzledTile::<half::f16>::chunk_offset(row, chunk % 8)
            }
            Layout::CoreMatrices { to_the_right, below } => {
                row / 8 * below + chunk * to_the_right + row % 8 * 16
            }
        };
        offset as usize
    }

    /// From its first byte to its last, with any gaps.
    fn addresses(self) -> Range<u64> {
        let last_row = (0..self.chunks()).map(|chunk| self.address_of(self.rows - 1, chunk));
        self.start.address()..last_row.max().unwrap_or_default() as u64 + 16
    }

    /// The runs of bytes that are put down to one `lane` of a warp.
    fn share_of(self, lane: usize) -> SmallVec<[(Pointer, usize); 2]> {
        if let Layout::Swizzled { .. } = self.layout {
            let bytes = 16 * self.rows * self.chunks() / warp::SIZE as usize;
            return smallvec![(self.start.add(lane * bytes), bytes)];
        }
        let core_matrix =
            |number: u32| (self.start.add(self.offset_of(number / 8 * 8, number % 8)), 8 * 16);
        smallvec![core_matrix(2 * lane as u32), core_matrix(2 * lane as u32 + 1)]
    }
}

impl Block<'_> {
    /// Starts a group that reads these `matrices`, and returns its number.
    pub(super) fn issue_wgmma(&mut self, matrices: &[SharedMatrix], site: Site) -> Checked<usize> {
        let mut operands = SmallVec::new();
        for matrix in matrices {
            // Each warp reads the whole matrix, so its lanes divide the checks among them.
            for (pointer, bytes) in matrix.share_of(self.lane()) {
                let read =
                    Request { pointer, shared: true, bytes, width: 16, kind: Kind::Read, site };
                self.check_fenced(&read)?;
                self.access(&read)?;
                operands.push(Operand { name: matrix.name, tile: matrix.addresses(), read });
            }
        }
        self.note_product(Call::Wgmma);
        let epoch = self.clocks[self.current].epoch;
        let wgmmas = &mut self.wgmmas[self.current];
        wgmmas.in_flight.push_back(Group { operands, site, epoch });
        Ok(wgmmas.ended + wgmmas.in_flight.len() - 1)
    }

    /// For the profile: the current thread works out an exponential.
    pub fn note_exponential(&mut self) {
        if !self.wgmmas[self.current].in_flight.is_empty() {
            self.note_call(Call::ExpWithWgmmaInFlight);
        }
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
                group
                    .operands
                    .iter()
                    .try_for_each(|operand| self.access(&operand.read).map(drop))?;
            }
        }
        Ok(())
    }

    /// A `write` to shared memory must stay clear of what tensor cores are reading.
    pub fn check_no_wgmma_reads(&self, write: &Request) -> Checked {
        let written = write.addresses();
        // The threads of a warpgroup issue the same groups, so the first speaks for all.
        let first_threads = self.wgmmas.iter().step_by(warpgroup::SIZE as usize);
        let groups = first_threads.flat_map(|wgmmas| &wgmmas.in_flight);
        let mut operands = groups.flat_map(|group| &group.operands);
        match operands
            .find(|Operand { tile, .. }| tile.start < written.end && written.start < tile.end)
        {
            Some(Operand { name, read, .. }) => {
                let there = Line(read.site);
                let detail =
                    format_args!("it overwrites {name}, which the wgmma at {there} is reading");
                mistake(FaultKind::PendingMma, write.site, detail)
            }
            None => Ok(()),
        }
    }

    /// For a thread that has come to its end.
    pub fn check_no_wgmma_in_flight(&self) -> Checked {
        let Some(group) = self.wgmmas[self.current].in_flight.front() else { return Ok(()) };
        let detail = format_args!("the thread ends while this wgmma is in flight");
        mistake(FaultKind::PendingMma, group.site, detail)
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
