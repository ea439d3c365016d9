//! A GPU on the CPU, which checks what a real one doesn't.
//!
//! The threads of a block are coroutines that take turns on one CPU thread, in warps of 32; blocks run
//! in parallel. The first mistake stops the launch with a [`Fault`] that names the kernel, the block,
//! the thread and the source line. [`FaultKind`] lists what is caught.
//!
//! Races are found from the happens-before order that barriers create, not from the order in which the
//! threads happened to run, so a race is reported even when this run gave the right result.
//!
//! On request it also makes a [`Profile`] of each launch.

pub(crate) mod backend;
mod block;
mod clock;
mod cluster;
mod collectives;
mod counters;
mod fault;
mod grid_counters;
mod headroom;
mod launch;
mod memory;
mod profile;
mod scheduler;
mod shadow;
mod stream;
mod wgmma;
mod workers;

pub use fault::{Fault, FaultKind};
pub use profile::{
    Arithmetic, Call, Counts, LineProfile, Operation, Profile, ProfileOptions, TracedRequest,
    WarpAccess,
};
pub use stream::{Stream, Watcher};
pub use workers::{on_workers, start_workers};

/// A line of a kernel's source.
type Site = &'static std::panic::Location<'static>;
