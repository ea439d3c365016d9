//! Limits on what a kernel may ask of the hardware. Each exercise has those that only its idea can meet.

use simt::sim::{Call, Counts, Operation, Profile};
use simt::warp;

/// A limit on one of the profiler's counts.
#[derive(Clone, Copy, Debug)]
pub enum Budget {
    ThreadsAtLeast(u64),
    BlocksAtMost(u64),
    BlockSizeAtMost(u64),
    WholeWarps,
    SectorsRead(u64),
    SectorsWritten(u64),
    NoBankConflicts,
    /// At most so many requests of one kind.
    Requests(Operation, u64),
    /// For each thread.
    SyncThreadsAtMost(u64),
    SyncThreadsAtLeast(u64),
    Uses(Operation),
    Calls(Call),
    /// At least so many multiply-adds come from this unit, and likewise below.
    Dp4aProducts(u64),
    Half2Products(u64),
    TensorProducts(u64),
}

impl Budget {
    /// How `profile` misses it, if it does.
    pub fn miss(self, profile: &Profile) -> Option<String> {
        let (blocks, block_size) = (profile.config.grid.count(), profile.config.block.count());
        let at_least = |found: u64, least: u64, what: &str| {
            (found < least).then(|| format!("{found} {what}, where at least {least} are wanted"))
        };
        const BARRIERS: &str = "calls of sync_threads in each thread";
        let barriers = profile.calls(Call::SyncThreads).div_ceil(blocks * block_size);
        let reads = &[Operation::GlobalLoad, Operation::BulkCopy];
        match self {
            Self::ThreadsAtLeast(least) => at_least(blocks * block_size, least, "threads"),
            Self::BlocksAtMost(most) => at_most(blocks, most, "blocks"),
            Self::BlockSizeAtMost(most) => at_most(block_size, most, "threads in a block"),
            Self::WholeWarps => (!block_size.is_multiple_of(warp::SIZE.into()))
                .then(|| format!("a block of {block_size} threads isn't whole warps")),
            Self::SectorsRead(most) => by_line(profile, most, "sectors read", reads, |c| c.sectors),
            Self::SectorsWritten(most) => {
                by_line(profile, most, "sectors written", &[Operation::GlobalStore], |c| c.sectors)
            }
            Self::NoBankConflicts => {
                by_line(profile, 0, "bank conflicts", Operation::SHARED, |c| c.bank_conflicts)
            }
            Self::Requests(operation, most) => {
                let what = format!("requests for a {}", operation.name());
                by_line(profile, most, &what, &[operation], |c| c.requests)
            }
            Self::SyncThreadsAtMost(most) => at_most(barriers, most, BARRIERS),
            Self::SyncThreadsAtLeast(least) => at_least(barriers, least, BARRIERS),
            Self::Uses(operation) => (profile.total(&[operation]).requests == 0)
                .then(|| format!("there is no {}", operation.name())),
            Self::Calls(call) => (profile.calls(call) == 0).then(|| absence_of(call).into()),
            Self::Dp4aProducts(least) => {
                at_least(profile.arithmetic.dp4a, least, "products by dp4a")
            }
            Self::Half2Products(least) => {
                at_least(profile.arithmetic.f16, least, "f16s from a Half2")
            }
            Self::TensorProducts(least) => {
                at_least(profile.arithmetic.tensor, least, "products on tensor cores")
            }
        }
    }
}

fn absence_of(call: Call) -> &'static str {
    match call {
        Call::AsyncCopy => "there is no async_copy::start",
        Call::ProductWithCopiesAhead => "no copy is under way while a step is multiplied",
        Call::LoadMatrices => "there is no ldmatrix",
        Call::Multicast => "there is no multicast",
        Call::ExpWithWgmmaInFlight => "no wgmma is in flight during an exponential",
        Call::Mma => "there is no warp::mma",
        Call::Wgmma => "there is no wgmma",
        _ => "the instruction that this exercise is about isn't used",
    }
}

fn at_most(found: u64, most: u64, what: &str) -> Option<String> {
    (found > most).then(|| format!("{found} {what}, where {most} are allowed"))
}

/// A limit on the `count` of these operations, whose miss names the lines that are to blame.
fn by_line(
    profile: &Profile,
    most: u64,
    what: &str,
    operations: &[Operation],
    count: fn(Counts) -> u64,
) -> Option<String> {
    let mut message = at_most(count(profile.total(operations)), most, what)?;
    for line in &profile.lines {
        if operations.contains(&line.operation) && count(line.counts) > 0 {
            message += &format!("\n  {}:{}: {}", line.file, line.line, count(line.counts));
            let Counts { sectors, sectors_needed, .. } = line.counts;
            if sectors > sectors_needed {
                message += &format!(
                    ", and its bytes would fit in {sectors_needed} of its {sectors} sectors"
                );
            }
        }
    }
    Some(message)
}
