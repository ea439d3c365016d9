//! The recent accesses to each piece of memory, from which races are found.

use smallvec::SmallVec;

use super::Site;

/// The bytes that share a history: as many as the widest access, so that few accesses touch two.
pub const GRANULE: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Read,
    Write,
    /// It conflicts with reads and writes, but not with other atomics.
    Atomic,
    /// The write of an asynchronous copy, which may land at any time until it is waited for.
    PendingCopy,
}

impl Kind {
    /// Whether it leaves nothing of the bytes' earlier value.
    fn replaces(self) -> bool {
        matches!(self, Self::Write | Self::PendingCopy)
    }
}

#[derive(Clone, Copy)]
pub struct Access {
    pub site: Site,
    pub block: u64,
    /// The thread, or from the block's size up, the barrier whose copy it is.
    pub agent: u16,
    pub epoch: u32,
    /// A bit for each byte of the granule that it touches.
    pub bytes: u16,
    pub kind: Kind,
}

/// For each byte of a granule, the last write, and the reads and atomics since, in that order of kinds.
#[derive(Default)]
pub struct History(SmallVec<[Access; 1]>);

impl History {
    /// Adds `access`, unless it conflicts with one that did not happen before it: that is returned.
    pub fn record(
        &mut self,
        access: Access,
        happened_before: impl Fn(&Access) -> bool,
    ) -> Result<(), Access> {
        let conflicts = |earlier: &&Access| {
            earlier.bytes & access.bytes != 0
                && (earlier.kind == Kind::PendingCopy || !happened_before(earlier))
        };
        // A counter may have a million atomics and a table as many reads, so neither looks at its own kind.
        let conflict = match access.kind {
            Kind::Read => self.writes().chain(self.atomics()).find(conflicts),
            Kind::Atomic => self.0[..self.first_atomic()].iter().find(conflicts),
            Kind::Write | Kind::PendingCopy => self.0.iter().find(conflicts),
        };
        if let Some(&earlier) = conflict {
            return Err(earlier);
        }
        if access.kind.replaces() {
            self.forget(access.bytes, |_| true);
            self.0.insert(0, access);
            return Ok(());
        }
        // Whatever races with an older read also races with any read that came after that one, so the
        // older can go; and likewise for atomics. Doing so only when the list is full keeps them cheap.
        if self.0.len() == self.0.capacity() {
            self.forget(access.bytes, |earlier| {
                earlier.kind == access.kind && happened_before(earlier)
            });
            self.0.reserve(self.0.len());
        }
        let place = if access.kind == Kind::Read { self.first_atomic() } else { self.0.len() };
        self.0.insert(place, access);
        Ok(())
    }

    /// Whether all of `bytes` have been written.
    pub fn is_written(&self, bytes: u16) -> bool {
        self.writes().fold(0, |written, write| written | write.bytes) & bytes == bytes
    }

    /// Turns the pending copy into a write that its thread made in `epoch`.
    pub fn complete_copy(&mut self, epoch: u32) {
        for copy in self.0.iter_mut().filter(|access| access.kind == Kind::PendingCopy) {
            (copy.kind, copy.epoch) = (Kind::Write, epoch);
        }
    }

    pub fn writes(&self) -> impl Iterator<Item = &Access> {
        self.0.iter().take_while(|access| access.kind.replaces())
    }

    fn atomics(&self) -> impl Iterator<Item = &Access> {
        self.0.iter().rev().take_while(|access| access.kind == Kind::Atomic)
    }

    fn first_atomic(&self) -> usize {
        match self.0.last() {
            Some(last) if last.kind == Kind::Atomic => {
                self.0.partition_point(|access| access.kind != Kind::Atomic)
            }
            _ => self.0.len(),
        }
    }

    fn forget(&mut self, bytes: u16, superseded: impl Fn(&Access) -> bool) {
        self.0.retain(|earlier| {
            if superseded(earlier) {
                earlier.bytes &= !bytes;
            }
            earlier.bytes != 0
        });
    }
}
