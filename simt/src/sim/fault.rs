//! The mistakes that the simulator reports.

use std::fmt;
use std::panic::Location;

use super::Site;
use crate::Dim3;

/// The kinds of mistake that stop a simulated launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// An access outside the buffer or shared array that its view came from.
    OutOfBounds,
    /// An access whose address is no multiple of its width.
    Misaligned,
    /// A read of shared memory that nothing has written.
    Unwritten,
    /// Two threads touch the same bytes, and no barrier lies between. Two reads are no race, nor two atomics.
    Race,
    /// An access to the destination of an asynchronous copy that has not been waited for.
    PendingCopy,
    /// A use of the registers of a `wgmma` that has not been waited for, or a write to its B.
    PendingMma,
    /// `wgmma` or TMA uses shared memory that a thread has written, with no `fence_async` between.
    Unfenced,
    /// An overlapping launch touches what an earlier kernel uses, before it has waited for it.
    PreviousKernel,
    /// A use of the shared memory of another block of the cluster, which may have ended by then.
    EndedBlock,
    /// A barrier or a shuffle that some threads never reach.
    Divergence,
    /// A launch, a shared array or a barrier past CUDA's limits, or an instruction past the tier's.
    Limit,
    /// A Rust panic in the kernel, such as an overflow or a failed assertion.
    Panic,
    /// A thread is past [`ProfileOptions::most_steps`](super::ProfileOptions::most_steps).
    Endless,
    /// No mistake of the kernel's: the host has no memory, or no threads, to simulate it with.
    Exhausted,
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OutOfBounds => "out-of-bounds access",
            Self::Misaligned => "misaligned access",
            Self::Unwritten => "read of unwritten shared memory",
            Self::Race => "race",
            Self::PendingCopy => "use of an asynchronous copy before waiting for it",
            Self::PendingMma => "use of a wgmma's operands before waiting for it",
            Self::Unfenced => "wgmma or TMA without a fence",
            Self::PreviousKernel => "use of the previous kernel's memory before waiting for it",
            Self::EndedBlock => "use of the shared memory of a block that may have ended",
            Self::Divergence => "barrier or shuffle that some threads never reach",
            Self::Limit => "launch past CUDA's limits",
            Self::Panic => "panic",
            Self::Endless => "loop that seems never to end",
            Self::Exhausted => "the simulator ran out of resources",
        })
    }
}

/// A mistake in a kernel, and where it was made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fault {
    /// What went wrong.
    pub kind: FaultKind,
    /// The kernel's name.
    pub kernel: &'static str,
    /// The block and the thread in it, unless the launch never began.
    pub thread: Option<(Dim3, Dim3)>,
    /// The line at fault: the launch's own if it never began. A panic prints its line by itself.
    pub location: Option<&'static Location<'static>>,
    /// The particulars, in words.
    pub detail: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in kernel `{}`", self.kind, self.kernel)?;
        if let Some((block, thread)) = self.thread {
            write!(f, ", block {block}, thread {thread}")?;
        }
        if let Some(location) = self.location {
            write!(f, ", at {}", Line(location))?;
        }
        write!(f, ": {}", self.detail)
    }
}

impl std::error::Error for Fault {}

/// A fault before the kernel, the block and the thread are added to it.
pub struct Mistake {
    pub kind: FaultKind,
    pub site: Option<Site>,
    pub detail: String,
}

/// The result of a step that may be a mistake. The box keeps the common case to one register.
pub type Checked<T = ()> = Result<T, Box<Mistake>>;

#[cold]
pub fn mistake<T>(kind: FaultKind, site: Site, detail: fmt::Arguments<'_>) -> Checked<T> {
    Err(Box::new(Mistake { kind, site: Some(site), detail: detail.to_string() }))
}

#[cold]
pub fn exhausted(detail: impl fmt::Display) -> Box<Mistake> {
    Box::new(Mistake { kind: FaultKind::Exhausted, site: None, detail: detail.to_string() })
}

/// Displays a site as `file:line`.
pub struct Line(pub Site);

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0.file(), self.0.line())
    }
}
