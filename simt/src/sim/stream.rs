//! Launching kernels on the simulator, one after another.

use std::collections::HashSet;
use std::fmt;
use std::panic::Location;
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;

use super::launch::Launch;
use super::{
    Fault, FaultKind, Profile, ProfileOptions, cluster, on_workers, scheduler, start_workers,
};
use crate::host::Buffer;
use crate::{Arguments, Invocation, Kernel, LaunchConfig, Tier};

/// A simulated CUDA stream.
///
/// A launch has ended when it returns. The stream still remembers what a GPU could be running, to
/// check the kernels that [overlap](crate::grid) it.
#[derive(Debug)]
pub struct Stream {
    tier: Tier,
    in_flight: HashSet<Buffer>,
    profiles: Option<Vec<Profile>>,
    options: ProfileOptions,
    watcher: Option<Watcher>,
}

/// What a [`Stream`] calls whenever a block ends, from the thread that ran it.
pub struct Watcher(Box<dyn Fn() + Send + Sync>);

impl Watcher {
    /// One that calls `block_ended`.
    pub fn new(block_ended: impl Fn() + Send + Sync + 'static) -> Self {
        Self(Box::new(block_ended))
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Watcher")
    }
}

impl Stream {
    /// A stream on a simulated card of this tier.
    pub fn new(tier: Tier) -> Self {
        let options = ProfileOptions::default();
        Self { tier, in_flight: HashSet::new(), profiles: None, options, watcher: None }
    }

    /// The tier that its kernels see.
    pub fn tier(&self) -> Tier {
        self.tier
    }

    /// Tells `watcher`, or nobody, how far the launches from now on have come.
    pub fn watch(&mut self, watcher: Option<Watcher>) {
        self.watcher = watcher;
    }

    /// Runs `kernel` to its end or its first fault.
    ///
    /// # Safety
    ///
    /// Each view in `arguments` must be of host memory that is valid for its whole length, and that
    /// nothing else uses during the launch. The simulator checks everything else.
    #[track_caller]
    pub unsafe fn launch<A: Arguments>(
        &mut self,
        kernel: &Kernel<A>,
        config: &LaunchConfig,
        arguments: A,
    ) -> Result<(), Box<Fault>> {
        // SAFETY: the caller vouches for it.
        unsafe { self.run(&Invocation::new(kernel, &arguments), config) }
    }

    /// [`launch`](Self::launch), for a kernel that has its arguments already.
    ///
    /// # Safety
    ///
    /// The same.
    #[track_caller]
    pub unsafe fn run(
        &mut self,
        invocation: &Invocation<'_>,
        config: &LaunchConfig,
    ) -> Result<(), Box<Fault>> {
        let (kernel, buffers) = (invocation.kernel(), invocation.buffers());
        let location = Some(Location::caller());
        let before_the_start = |kind, detail| {
            Box::new(Fault { kind, kernel: kernel.name(), thread: None, location, detail })
        };
        if let Some(detail) = invocation.broken_limit(config, self.tier) {
            return Err(before_the_start(FaultKind::Limit, detail));
        }
        start_workers()
            .map_err(|error| before_the_start(FaultKind::Exhausted, error.to_string()))?;
        if !config.overlaps_previous {
            self.synchronize();
        }
        let mut launch = Launch::new(kernel.name(), *config, self.tier, buffers, &self.in_flight)
            .map_err(|mistake| before_the_start(mistake.kind, mistake.detail))?;
        self.in_flight.extend(buffers.iter().cloned());
        launch.tally = self.profiles.is_some().then(Mutex::default);
        launch.options = self.options;
        run_grid(&launch, &|| invocation.run_thread(), self.watcher.as_ref())
            .map_or(Ok(()), Err)?;
        if let Some((profiles, tally)) = self.profiles.as_mut().zip(launch.tally) {
            let tally = tally.into_inner().unwrap_or_else(PoisonError::into_inner);
            profiles.push(tally.finish(kernel, *config));
        }
        Ok(())
    }

    /// Has each launch from now on counted, which makes it a few times slower.
    pub fn start_profiling(&mut self) {
        self.start_profiling_with(ProfileOptions::default());
    }

    /// [`start_profiling`](Self::start_profiling), with a trace or a limit.
    pub fn start_profiling_with(&mut self, options: ProfileOptions) {
        self.profiles.get_or_insert_default();
        self.options = options;
    }

    /// Stops counting, and returns a profile of each launch that ended without a fault.
    pub fn finish_profiling(&mut self) -> Vec<Profile> {
        self.options = ProfileOptions::default();
        self.profiles.take().unwrap_or_default()
    }

    /// Notes that the host has waited for every launch so far.
    pub fn synchronize(&mut self) {
        self.in_flight.clear();
    }
}

/// The fault of the lowest block that has one.
fn run_grid(
    launch: &Launch,
    thread_body: &(dyn Fn() + Sync),
    watcher: Option<&Watcher>,
) -> Option<Box<Fault>> {
    let run = |number| {
        let outcome = scheduler::run_block(launch, number, thread_body);
        watcher.inspect(|watcher| (0..launch.config.cluster.count()).for_each(|_| watcher.0()));
        outcome.err()
    };
    on_workers(|| (0..cluster::count(&launch.config)).into_par_iter().find_map_first(run))
}
