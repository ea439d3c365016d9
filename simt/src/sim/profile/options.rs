//! What a profile does beyond counting.

use super::Operation;

/// The settings of [`Stream::start_profiling_with`](crate::sim::Stream::start_profiling_with).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ProfileOptions {
    /// Whether a block's requests of one kind go into the [trace](super::Profile::trace). Each takes 600 bytes
    /// there. By default none do.
    pub traces: fn(u64, Operation) -> bool,
    /// How many accesses, barriers and shuffles a thread may make before it is taken for
    /// [endless](crate::sim::FaultKind::Endless). By default there is no limit.
    pub most_steps: u64,
}

impl Default for ProfileOptions {
    fn default() -> Self {
        Self { traces: |_, _| false, most_steps: u64::MAX }
    }
}
