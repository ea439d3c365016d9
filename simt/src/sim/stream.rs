//! Launching kernels on the simulator, one after another.

use std::collections::HashSet;
use std::panic::Location;
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;

use super::launch::Launch;
use super::{Fault, FaultKind, Profile, on_workers, scheduler};
use crate::host::Buffer;
use crate::{Arguments, Kernel, LaunchConfig, Tier};

/// A simulated CUDA stream.
///
/// A launch has ended when it returns. The stream still remembers what a GPU could be running, to
/// check the kernels that [overlap](crate::grid) it.
#[derive(Debug)]
pub struct Stream {
    tier: Tier,
    in_flight: HashSet<Buffer>,
    profiles: Option<Vec<Profile>>,
}

impl Stream {
    /// A stream on a simulated card of this tier.
    pub fn new(tier: Tier) -> Self {
        Self { tier, in_flight: HashSet::new(), profiles: None }
    }

    /// The tier that its kernels see.
    pub fn tier(&self) -> Tier {
        self.tier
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
        if let Some(detail) = kernel.broken_limit(config, self.tier) {
            let (kind, location) = (FaultKind::Limit, Some(Location::caller()));
            return Err(Box::new(Fault {
                kind,
                kernel: kernel.name(),
                thread: None,
                location,
                detail,
            }));
        }
        if !config.overlaps_previous {
            self.synchronize();
        }
        let buffers = arguments.encode().0.buffers;
        let mut launch = Launch::new(kernel.name(), *config, self.tier, &buffers, &self.in_flight);
        self.in_flight.extend(buffers);
        launch.tally = self.profiles.is_some().then(Mutex::default);
        run_grid(&launch, &|| (kernel.run_thread)(arguments)).map_or(Ok(()), Err)?;
        if let Some((profiles, tally)) = self.profiles.as_mut().zip(launch.tally) {
            let tally = tally.into_inner().unwrap_or_else(PoisonError::into_inner);
            profiles.push(tally.finish(kernel.erased(), *config));
        }
        Ok(())
    }

    /// Has each launch from now on counted, which makes it a few times slower.
    pub fn start_profiling(&mut self) {
        self.profiles.get_or_insert_default();
    }

    /// Stops counting, and returns a profile of each launch that ended without a fault.
    pub fn finish_profiling(&mut self) -> Vec<Profile> {
        self.profiles.take().unwrap_or_default()
    }

    /// Notes that the host has waited for every launch so far.
    pub fn synchronize(&mut self) {
        self.in_flight.clear();
    }
}

/// The fault of the lowest block that has one.
fn run_grid(launch: &Launch, thread_body: &(dyn Fn() + Sync)) -> Option<Box<Fault>> {
    let blocks = (0..launch.config.grid.count()).into_par_iter();
    on_workers(|| {
        blocks.find_map_first(|block| scheduler::run_block(launch, block, thread_body).err())
    })
}
