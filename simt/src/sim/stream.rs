//! Launching kernels on the simulator, one after another.

use std::collections::HashSet;
use std::panic::Location;
use std::sync::LazyLock;
use std::thread;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::launch::Launch;
use super::{Fault, FaultKind, scheduler};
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
}

impl Stream {
    /// A stream on a simulated card of this tier.
    pub fn new(tier: Tier) -> Self {
        Self { tier, in_flight: HashSet::new() }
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
        if let Some(detail) = config.broken_limit(kernel.max_threads(), self.tier) {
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
        let buffers = arguments.buffers();
        let launch = Launch::new(kernel.name(), *config, self.tier, &buffers, &self.in_flight);
        self.in_flight.extend(buffers);
        run_grid(&launch, &|| (kernel.run_thread)(arguments)).map_or(Ok(()), Err)
    }

    /// Notes that the host has waited for every launch so far.
    pub fn synchronize(&mut self) {
        self.in_flight.clear();
    }
}

/// The fault of the lowest block that has one.
fn run_grid(launch: &Launch, thread_body: &(dyn Fn() + Sync)) -> Option<Box<Fault>> {
    // Each CPU thread keeps up to 1024 guarded stacks, and systems limit a process's mappings.
    const MOST_CPU_THREADS: usize = 16;
    static POOL: LazyLock<ThreadPool> = LazyLock::new(|| {
        let threads = rayon::current_num_threads().min(MOST_CPU_THREADS);
        let pool =
            ThreadPoolBuilder::new().num_threads(threads).thread_name(|i| format!("simt-{i}"));
        pool.build().expect("the system refuses to start the simulator's threads")
    });

    let blocks = (0..launch.config.grid.count()).into_par_iter();
    let run = || {
        POOL.install(|| {
            blocks.find_map_first(|block| scheduler::run_block(launch, block, thread_body).err())
        })
    };
    if rayon::current_thread_index().is_none() {
        return run();
    }
    // A worker of another pool would run that pool's jobs while it waits, and one of them might
    // need a lock that the caller holds around this stream.
    thread::scope(|scope| scope.spawn(run).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
