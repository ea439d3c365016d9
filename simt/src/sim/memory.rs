//! Checked accesses to global and shared memory.

use std::collections::VecDeque;
use std::ops::Range;
use std::ptr;

use super::block::Block;
use super::cluster::{self, MOST_THREADS};
use super::fault::{Checked, Line, mistake};
use super::profile::Call;
use super::shadow::{Access, GRANULE, History, Kind};
use super::{FaultKind, Site};

const DYNAMIC_ALIGNMENT: usize = 1024;

/// An address, with the bounds of the buffer or array that it was derived from.
///
/// A global address is the host's own, and a shared one is an offset into the block's memory.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Pointer {
    address: u64,
    start: u64,
    end: u64,
}

impl Pointer {
    pub const NULL: Self = Self { address: 0, start: 0, end: 0 };

    pub fn new(address: u64, bytes: usize) -> Self {
        Self { address, start: address, end: address.saturating_add(bytes as u64) }
    }

    #[inline]
    pub fn add(self, bytes: usize) -> Self {
        Self { address: self.address.wrapping_add(bytes as u64), ..self }
    }

    pub fn address(self) -> u64 {
        self.address
    }

    pub fn bounds(self) -> Range<u64> {
        self.start..self.end
    }
}

/// An access that a kernel wants to make.
#[derive(Clone, Copy)]
pub struct Request {
    pub pointer: Pointer,
    pub shared: bool,
    pub bytes: usize,
    /// The width of the hardware's accesses, to which the address must be aligned.
    pub width: usize,
    pub kind: Kind,
    pub site: Site,
}

impl Request {
    pub fn check_bounds(&self) -> Checked {
        let Pointer { address, start, end } = self.pointer;
        let (offset, size) = (address.wrapping_sub(start) as i64, end - start);
        let (verb, bytes, width) = (verb(self.kind), self.bytes, self.width);
        if address < start || address.saturating_add(bytes as u64) > end {
            let what = if self.shared { "a shared array" } else { "a buffer" };
            let is_dynamic = self.shared && (start, size) == (0, 0);
            let advice = if is_dynamic { "; the launch must ask for shared_bytes" } else { "" };
            let detail = format_args!(
                "it {verb} {bytes} bytes at offset {offset} of {what} of {size} bytes{advice}"
            );
            return mistake(FaultKind::OutOfBounds, self.site, detail);
        }
        let excess = (address | bytes as u64) & (width as u64 - 1);
        if excess != 0 && bytes == 0 {
            let detail =
                format_args!("it starts at byte {offset}, but must at a multiple of {width}");
            return mistake(FaultKind::Misaligned, self.site, detail);
        }
        if excess != 0 {
            let detail = format_args!(
                "it {verb} {bytes} bytes at offset {offset}, but address and size must be multiples of {width}"
            );
            return mistake(FaultKind::Misaligned, self.site, detail);
        }
        Ok(())
    }

    pub fn addresses(&self) -> Range<u64> {
        self.pointer.address..self.pointer.address + self.bytes as u64
    }

    /// The address of each granule that it touches, with a bit for each byte touched there.
    fn granules(&self) -> impl Iterator<Item = (u64, u16)> {
        let Range { start, end } = self.addresses();
        (start / GRANULE..end.div_ceil(GRANULE)).map(move |granule| {
            let base = granule * GRANULE;
            let (from, to) = (start.saturating_sub(base), (end - base).min(GRANULE));
            (base, ((1_u32 << to) - (1 << from)) as u16)
        })
    }
}

fn verb(kind: Kind) -> &'static str {
    match kind {
        Kind::Read => "reads",
        Kind::Write => "writes",
        Kind::Atomic => "atomically updates",
        Kind::PendingCopy => "copies to",
    }
}

/// A cluster's shared memory: the dynamic part, then each array in the order of its first use. Each is there once for every block.
pub struct SharedMemory {
    /// As words, so that atomics find them aligned.
    granules: Vec<[u64; 2]>,
    histories: Vec<History>,
    dynamic: Replicas,
    blocks: usize,
    arrays: Vec<SharedArray>,
}

/// The same part of the shared memory of each block.
#[derive(Clone, Copy)]
struct Replicas {
    first: Pointer,
    stride: usize,
}

impl Replicas {
    fn of(self, rank: usize) -> Pointer {
        let bytes = (self.first.end - self.first.start) as usize;
        Pointer::new(self.first.start + (rank * self.stride) as u64, bytes)
    }
}

struct SharedArray {
    site: Site,
    replicas: Replicas,
    declared_by: Vec<bool>,
}

impl SharedMemory {
    pub fn new(dynamic_bytes: usize, blocks: usize) -> Self {
        let (granules, histories, arrays) = Default::default();
        let dynamic = Replicas { first: Pointer::NULL, stride: 0 };
        let mut memory = Self { granules, histories, dynamic, blocks, arrays };
        memory.dynamic = memory.allocate(dynamic_bytes);
        memory
    }

    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.granules)
    }

    pub fn dynamic(&self, rank: usize) -> Pointer {
        self.dynamic.of(rank)
    }

    /// Where block `other` has what block `own` has at `pointer`.
    pub fn counterpart(&self, pointer: Pointer, own: usize, other: usize) -> Pointer {
        let mut parts = self.arrays.iter().map(|array| array.replicas);
        let is_its_part = |part: &Replicas| part.of(own).bounds() == pointer.bounds();
        let part = parts.find(is_its_part).unwrap_or(self.dynamic);
        part.of(other).add(pointer.address.wrapping_sub(pointer.start) as usize)
    }

    fn allocate(&mut self, bytes: usize) -> Replicas {
        // Every block's part is then aligned alike.
        let (start, stride) = (self.bytes().len(), bytes.next_multiple_of(DYNAMIC_ALIGNMENT));
        let end = start + (self.blocks - 1) * stride + bytes;
        self.granules.resize(end.div_ceil(GRANULE as usize), [0; 2]);
        self.histories.resize_with(self.granules.len(), History::default);
        Replicas { first: Pointer::new(start as u64, bytes), stride }
    }
}

/// The destinations of one thread's asynchronous copies that it has not waited for.
#[derive(Clone, Default)]
pub struct Copies {
    uncommitted: Vec<u64>,
    groups: VecDeque<Vec<u64>>,
}

impl Block<'_> {
    /// Checks and records an access, and returns where its bytes are on the host.
    pub fn access(&mut self, request: &Request) -> Checked<*mut u8> {
        self.access_as(request, self.current, self.clocks[self.current].epoch)
    }

    /// An access that the current thread starts, and that counts as done by `agent` in `epoch`.
    pub fn access_as(&mut self, request: &Request, agent: usize, epoch: u32) -> Checked<*mut u8> {
        request.check_bounds()?;
        self.count_step(request.site)?;
        if !request.shared && !self.clocks[self.current].known.previous_kernel {
            self.check_previous_kernel(request)?;
        }
        if request.shared && request.kind != Kind::Read {
            self.check_no_wgmma_reads(request)?;
        }
        let Request { site, kind, .. } = *request;
        for (granule, bytes) in request.granules() {
            self.record(
                request,
                granule,
                Access { site, block: self.number, agent: agent as u16, epoch, bytes, kind },
            )?;
        }
        let address = request.pointer.address as usize;
        if request.kind == Kind::PendingCopy {
            self.copies[self.current].uncommitted.push(request.pointer.address);
        }
        Ok(if request.shared {
            bytemuck::cast_slice_mut::<_, u8>(&mut self.shared.granules)[address..].as_mut_ptr()
        } else {
            ptr::with_exposed_provenance_mut(address)
        })
    }

    /// TMA and `wgmma` reach shared memory by a path of their own, the *async proxy*. A barrier doesn't put
    /// their accesses after a thread's stores, unless there is a fence too.
    pub fn check_fenced(&self, request: &Request) -> Checked {
        request.check_bounds()?;
        let known = &self.clocks[self.current].known;
        for (granule, bytes) in request.granules() {
            let lacks_only_the_fence = |store: &&Access| {
                let agent = usize::from(store.agent);
                let is_by_a_thread = agent < self.clocks.len() && store.kind == Kind::Write;
                let happened = agent == self.current || known.has(agent, store.epoch);
                let overlaps = store.bytes & bytes != 0;
                is_by_a_thread && overlaps && happened && !known.has_fenced(agent, store.epoch)
            };
            let history = &self.shared.histories[(granule / GRANULE) as usize];
            if let Some(store) = history.writes().find(lacks_only_the_fence) {
                let (ours, thread) = (verb(request.kind), self.thread_place(store.agent.into()));
                let there = Line(store.site);
                let detail = format_args!(
                    "it {ours} what thread {thread} wrote at {there}; that thread must call \
                     barrier::fence_async() after its write, and before the barrier"
                );
                return mistake(FaultKind::Unfenced, request.site, detail);
            }
        }
        Ok(())
    }

    fn check_previous_kernel(&self, request: &Request) -> Checked {
        let Some(earlier) =
            self.launch.earlier_use(request.addresses(), request.kind != Kind::Read)
        else {
            return Ok(());
        };
        let (ours, theirs) =
            (verb(request.kind), if earlier.writable { "writing" } else { "reading" });
        let detail = format_args!(
            "it {ours} a buffer that an earlier kernel may still be {theirs}; call grid::wait_for_previous() first"
        );
        mistake(FaultKind::PreviousKernel, request.site, detail)
    }

    fn record(&mut self, request: &Request, granule: u64, access: Access) -> Checked {
        let Access { site, block, bytes, kind, .. } = access;
        let (thread, known) = (self.current as u16, &self.clocks[self.current].known);
        let handed_over = &self.handed_over[self.current / MOST_THREADS];
        let (rank, threads) = (self.rank(), self.clocks.len());
        let happened_before = |earlier: &Access| {
            let agent = usize::from(earlier.agent);
            // A cluster's barriers order only its shared memory.
            let is_a_neighbours =
                !request.shared && agent < threads && agent / MOST_THREADS != rank;
            if earlier.block != block || is_a_neighbours {
                return handed_over.has(earlier);
            }
            earlier.agent == thread || known.has(earlier.agent.into(), earlier.epoch)
        };
        let outcome = if request.shared {
            let history = &mut self.shared.histories[(granule / GRANULE) as usize];
            if matches!(kind, Kind::Read | Kind::Atomic) && !history.is_written(bytes) {
                let offset = request.pointer.address - request.pointer.start;
                let detail = format_args!(
                    "nothing has written byte {offset} of this array yet; is a barrier missing, or an index wrong?"
                );
                return mistake(FaultKind::Unwritten, site, detail);
            }
            history.record(access, happened_before)
        } else {
            self.launch
                .with_history(granule, |history| history.record(access, happened_before))?
                .unwrap_or(Ok(()))
        };
        outcome.or_else(|earlier| self.conflict(request, &earlier))
    }

    #[cold]
    fn conflict(&self, request: &Request, earlier: &Access) -> Checked {
        let (ours, theirs, there) = (verb(request.kind), verb(earlier.kind), Line(earlier.site));
        if usize::from(earlier.agent) >= self.clocks.len() {
            let detail = format_args!(
                "it {ours} what the copy at {there} writes, but has not waited for that barrier's phase"
            );
            return mistake(FaultKind::PendingCopy, request.site, detail);
        }
        let rank = usize::from(earlier.agent) / MOST_THREADS;
        let block = cluster::block_place(&self.launch.config, earlier.block, rank);
        let thread = self.thread_place(earlier.agent.into());
        let memory = if request.shared { "shared" } else { "global" };
        let is_uncommitted = || {
            let mut destinations = self.copies[usize::from(earlier.agent)].uncommitted.iter();
            destinations.any(|&address| request.granules().any(|(granule, _)| granule == address))
        };
        let (kind, why) = match earlier.kind {
            Kind::PendingCopy if is_uncommitted() => {
                (FaultKind::PendingCopy, "and has not committed, so no wait covers it")
            }
            Kind::PendingCopy => (
                FaultKind::PendingCopy,
                "and has not waited for; its wait must leave only newer groups, and come before the barrier",
            ),
            _ if earlier.block == self.number && rank != self.rank() && !request.shared => {
                (FaultKind::Race, "and a cluster's barriers order only shared memory")
            }
            Kind::Read if earlier.block == self.number => (
                FaultKind::Race,
                "with no barrier between; in a loop, one turn's reads need a barrier or a release \
                 before the next turn's writes",
            ),
            _ if earlier.block == self.number => (FaultKind::Race, "with no barrier between"),
            _ => (FaultKind::Race, "and blocks run in no order"),
        };
        let detail = format_args!(
            "it {ours} {memory} memory that thread {thread} of block {block} {theirs} at {there}, {why}"
        );
        mistake(kind, request.site, detail)
    }

    /// The array that the call at `site` declares.
    pub fn shared_array(&mut self, bytes: usize, site: Site) -> Checked<Pointer> {
        const MOST_IN_ARRAYS: usize = 48 << 10;
        if bytes > MOST_IN_ARRAYS {
            let detail =
                format_args!("this array has {bytes} bytes, but all may have {MOST_IN_ARRAYS}");
            return mistake(FaultKind::Limit, site, detail);
        }
        let shared = &mut self.shared;
        let index =
            shared.arrays.iter().position(|array| array.site == site).unwrap_or_else(|| {
                let replicas = shared.allocate(bytes);
                shared.arrays.push(SharedArray {
                    site,
                    replicas,
                    declared_by: vec![false; self.clocks.len()],
                });
                shared.arrays.len() - 1
            });
        let bytes_of = |array: &SharedArray| array.replicas.first.bounds().count();
        let in_arrays: usize = shared
            .arrays
            .iter()
            .map(|array| bytes_of(array).next_multiple_of(GRANULE as usize))
            .sum();
        // On a GPU the arrays come first, and the dynamic part starts at the next aligned address.
        let total = in_arrays.next_multiple_of(DYNAMIC_ALIGNMENT)
            + self.launch.config.shared_bytes as usize;
        let most = self.launch.tier.max_shared_bytes() as usize;
        if in_arrays > MOST_IN_ARRAYS || total > most {
            let detail = format_args!(
                "shared arrays take {in_arrays} of {MOST_IN_ARRAYS} bytes, and all shared memory {total} of {most}"
            );
            return mistake(FaultKind::Limit, site, detail);
        }
        // Unrolling or inlining would give a GPU one array for each time that the call is reached.
        if std::mem::replace(&mut shared.arrays[index].declared_by[self.current], true) {
            let detail = format_args!(
                "this shared array is declared a second time; declare it at the top of the kernel"
            );
            return mistake(FaultKind::Limit, site, detail);
        }
        Ok(shared.arrays[index].replicas.of(self.current / MOST_THREADS))
    }

    /// For the profile: the current thread has tensor cores multiply.
    pub fn note_product(&mut self, call: Call) {
        self.note_call(call);
        let Copies { uncommitted, groups } = &self.copies[self.current];
        let is_copying = || !uncommitted.is_empty() || groups.iter().any(|group| !group.is_empty());
        if self.recorder.is_some() && (is_copying() || self.has_a_bulk_copy_ahead()) {
            self.note_call(Call::ProductWithCopiesAhead);
        }
    }

    pub fn commit_copies(&mut self) {
        let copies = &mut self.copies[self.current];
        copies.groups.push_back(std::mem::take(&mut copies.uncommitted));
    }

    pub fn wait_for_copies(&mut self, pending: usize) {
        let groups = &mut self.copies[self.current].groups;
        for address in groups.drain(..groups.len().saturating_sub(pending)).flatten() {
            self.shared.histories[(address / GRANULE) as usize]
                .complete_copy(self.clocks[self.current].epoch);
        }
    }
}
