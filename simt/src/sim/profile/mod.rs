//! Counting what a kernel asks of the hardware, line by line.

mod arithmetic;
mod cost;
mod options;
mod recorder;

use std::collections::{BTreeMap, HashSet};

pub use arithmetic::Arithmetic;
pub(super) use arithmetic::count;
pub use options::ProfileOptions;
pub(super) use recorder::{Instruction, Recorder};

use super::Site;
use crate::{Kernel, LaunchConfig, warp};

/// What one launch asked of the hardware. [`Stream::start_profiling`](super::Stream::start_profiling)
/// makes these.
///
/// The counts are of the source as it is written. A compiler may merge or drop accesses.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The kernel, without the types of its arguments. Launching this handle does nothing.
    pub kernel: Kernel<()>,
    /// How it was launched.
    pub config: LaunchConfig,
    /// Each operation of each line that ran, in the order of files and lines.
    pub lines: Vec<LineProfile>,
    /// Its multiply-adds.
    pub arithmetic: Arithmetic,
    /// The bytes of all the different sectors that it touched: its traffic, were caches perfect.
    pub footprint_bytes: u64,
    /// The requests that [`ProfileOptions::traces`] chose, by block and warp. A warp's requests from one line
    /// are in the order in which it made them.
    pub trace: Vec<TracedRequest>,
    calls: BTreeMap<Call, u64>,
}

impl Profile {
    /// How often threads made this call, with each thread counting for itself.
    pub fn calls(&self, call: Call) -> u64 {
        self.calls.get(&call).copied().unwrap_or_default()
    }

    /// The sum over all lines of these operations.
    pub fn total(&self, operations: &[Operation]) -> Counts {
        let mut total = Counts::default();
        let lines = self.lines.iter().filter(|line| operations.contains(&line.operation));
        lines.for_each(|line| total.add(line.counts));
        total
    }
}

/// One kind of operation on one line.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LineProfile {
    /// The file, as the compiler named it.
    pub file: &'static str,
    /// The line, from 1.
    pub line: u32,
    /// What it does.
    pub operation: Operation,
    /// The sum over all warps.
    pub counts: Counts,
    /// The first of its most wasteful requests, if lanes bring addresses to it.
    pub example: Option<WarpAccess>,
}

/// What a warp can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// A read of global memory, or the source of an asynchronous copy.
    GlobalLoad,
    /// A write to global memory.
    GlobalStore,
    /// A copy that TMA makes from global to shared memory.
    BulkCopy,
    /// A read of shared memory, by `ldmatrix` too.
    SharedLoad,
    /// A write to shared memory, or the destination of an asynchronous copy.
    SharedStore,
    /// A wait for other warps: `sync_threads`, a named barrier or an `mbarrier`.
    Barrier,
    /// An exchange between lanes.
    Shuffle,
    /// An atomic update of global memory.
    GlobalAtomic,
    /// An atomic update of shared memory.
    SharedAtomic,
}

impl Operation {
    /// Those that touch global memory.
    pub const GLOBAL: &[Self] =
        &[Self::GlobalLoad, Self::GlobalStore, Self::BulkCopy, Self::GlobalAtomic];
    /// Those that touch the banks of shared memory.
    pub const SHARED: &[Self] = &[Self::SharedLoad, Self::SharedStore, Self::SharedAtomic];

    /// What tables call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::GlobalLoad => "global load",
            Self::GlobalStore => "global store",
            Self::BulkCopy => "bulk copy",
            Self::SharedLoad => "shared load",
            Self::SharedStore => "shared store",
            Self::Barrier => "barrier",
            Self::Shuffle => "shuffle",
            Self::GlobalAtomic => "global atomic",
            Self::SharedAtomic => "shared atomic",
        }
    }
}

/// What tells one design of a kernel from another, where their [`Operation`]s don't.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Call {
    /// [`sync_threads`](crate::thread::sync_threads), as opposed to other barriers.
    SyncThreads,
    /// [`async_copy::start`](crate::async_copy::start).
    AsyncCopy,
    /// An `mma` or a `wgmma` while a copy is under way that the thread has yet to wait for.
    ProductWithCopiesAhead,
    /// [`warp::load_matrices`], transposed or not.
    LoadMatrices,
    /// [`warp::mma`].
    Mma,
    /// A group of [`wgmma`](crate::warpgroup)s.
    Wgmma,
    /// An exponential while the thread has such a group in flight.
    ExpWithWgmmaInFlight,
    /// A [multicast](crate::barrier::MBarrier::multicast) to several blocks.
    Multicast,
}

/// One request, with the addresses that its lanes brought.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TracedRequest {
    /// The block's number in the grid, where x counts fastest.
    pub block: u64,
    /// The warp's number in the block.
    pub warp: u32,
    /// Where it is in the source.
    pub location: Site,
    /// What it does.
    pub operation: Operation,
    /// The bytes of each lane.
    pub width: u32,
    /// Where each lane's bytes start: on the host, or in the block's shared memory. Idle lanes have none.
    pub addresses: [Option<u64>; warp::SIZE as usize],
    /// What it costs.
    pub counts: Counts,
}

/// The cost of some requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Instructions, each run by one warp.
    pub requests: u64,
    /// The lanes that took no part in them.
    pub idle_lanes: u64,
    /// The 32-byte sectors of global memory that they touched.
    pub sectors: u64,
    /// The fewest sectors that could hold the bytes which they wanted.
    pub sectors_needed: u64,
    /// Passes through the L1 cache, which is also shared memory: one for each 128-byte line of global
    /// memory, or for each set of words on different banks.
    pub wavefronts: u64,
    /// The wavefronts that only bank conflicts made necessary.
    pub bank_conflicts: u64,
}

impl Counts {
    /// The size of a sector.
    pub const SECTOR_BYTES: u64 = 32;

    fn add(&mut self, other: Self) {
        self.requests += other.requests;
        self.idle_lanes += other.idle_lanes;
        self.sectors += other.sectors;
        self.sectors_needed += other.sectors_needed;
        self.wavefronts += other.wavefronts;
        self.bank_conflicts += other.bank_conflicts;
    }

    fn waste(self) -> u64 {
        self.sectors - self.sectors_needed + self.bank_conflicts
    }
}

/// One request: which lane touches which bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WarpAccess {
    /// The bytes of each lane.
    pub width: u32,
    /// Where each lane's start, from the lowest 128-byte line that any touches. Idle lanes have none.
    pub offsets: [Option<u64>; warp::SIZE as usize],
}

/// The counts of some blocks.
#[derive(Default)]
pub(super) struct Tally {
    lines: BTreeMap<(&'static str, u32, Operation), LineTally>,
    arithmetic: Arithmetic,
    sectors: HashSet<u64>,
    calls: BTreeMap<Call, u64>,
    trace: Vec<TracedRequest>,
}

#[derive(Default)]
struct LineTally {
    counts: Counts,
    example: Option<Example>,
}

struct Example {
    waste: u64,
    block: u64,
    access: WarpAccess,
}

impl Tally {
    fn line(&mut self, site: Site, operation: Operation) -> &mut LineTally {
        self.lines.entry((site.file(), site.line(), operation)).or_default()
    }

    pub fn merge(&mut self, other: Self) {
        for (key, LineTally { counts, example }) in other.lines {
            let line = self.lines.entry(key).or_default();
            line.counts.add(counts);
            // Blocks end in any order, and the example mustn't depend on it.
            let examples = line.example.take().into_iter().chain(example);
            line.example = examples.max_by_key(|example| (example.waste, !example.block));
        }
        self.arithmetic.add(other.arithmetic);
        self.sectors.extend(other.sectors);
        other.calls.into_iter().for_each(|(call, n)| *self.calls.entry(call).or_default() += n);
        self.trace.extend(other.trace);
    }

    pub fn finish(mut self, kernel: Kernel<()>, config: LaunchConfig) -> Profile {
        self.trace.sort_by_key(|request| (request.block, request.warp));
        let lines = self.lines.into_iter().map(|((file, line, operation), tally)| LineProfile {
            file,
            line,
            operation,
            counts: tally.counts,
            example: tally.example.map(|example| example.access),
        });
        Profile {
            kernel,
            config,
            lines: lines.collect(),
            arithmetic: self.arithmetic,
            footprint_bytes: self.sectors.len() as u64 * Counts::SECTOR_BYTES,
            trace: self.trace,
            calls: self.calls,
        }
    }
}
