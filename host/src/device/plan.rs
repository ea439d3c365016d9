//! An op that takes several launches, put together before the first one starts.

use simt::{Arguments, Kernel, LaunchConfig, Tier};

use super::{Device, Lookahead, Queue, Region};
use crate::Result;

/// The parts of scratch memory start on cache lines of their own.
const SCRATCH_ALIGNMENT: usize = 128;

type Step = Box<dyn Fn(&mut Queue) -> Result<()> + Send + Sync>;

/// Launches, and the memory that they use.
pub struct Plan<'a> {
    pub device: &'a Device,
    steps: Vec<Step>,
    memory: Vec<Region>,
    scratch_in_use: usize,
}

impl<'a> Plan<'a> {
    pub fn new(device: &'a Device) -> Self {
        Self { device, steps: Vec::new(), memory: Vec::new(), scratch_in_use: 0 }
    }

    pub fn tier(&self) -> Tier {
        self.device.info().tier.expect("only a device with kernels plans them")
    }

    /// Keeps `region` alive for as long as the plan can run.
    pub fn keep(&mut self, region: &Region) {
        self.memory.push(region.clone());
    }

    /// Scratch memory that overlaps none from earlier calls, and is [kept](Self::keep).
    pub fn scratch(&mut self, bytes: usize) -> Result<Region> {
        let start = self.scratch_in_use;
        self.scratch_in_use = start.saturating_add(bytes.next_multiple_of(SCRATCH_ALIGNMENT));
        let region = self.device.scratch(self.scratch_in_use)?.part(start, bytes);
        self.keep(&region);
        Ok(region)
    }

    /// The device's [counters](Device::counters), which are [kept](Self::keep).
    pub fn counters(&mut self, count: usize) -> Result<Region> {
        self.device.counters(count).inspect(|region| self.keep(region))
    }

    /// Has `add` add some steps. Those after them can have the scratch memory that it takes.
    pub fn scope(&mut self, add: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let before = self.scratch_in_use;
        add(self).inspect(|()| self.scratch_in_use = before)
    }

    pub fn push(&mut self, step: impl Fn(&mut Queue) -> Result<()> + Send + Sync + 'static) {
        self.steps.push(Box::new(step));
    }

    /// # Safety
    ///
    /// The arguments must meet the kernel's conditions, and its views lie in memory that is kept.
    pub unsafe fn launch<A: Arguments>(
        &mut self,
        kernel: Kernel<A>,
        config: LaunchConfig,
        arguments: A,
    ) {
        // SAFETY: the caller vouches for it.
        unsafe { self.launch_with(kernel, config, move || arguments) }
    }

    /// [`launch`](Self::launch), with arguments that are known only once it is the launch's turn.
    ///
    /// # Safety
    ///
    /// The same.
    pub unsafe fn launch_with<A: Arguments>(
        &mut self,
        kernel: Kernel<A>,
        config: LaunchConfig,
        arguments: impl Fn() -> A + Send + Sync + 'static,
    ) {
        // SAFETY: the caller vouches for it.
        self.push(move |queue| Ok(unsafe { queue.launch(kernel, config, arguments()) }?));
    }

    /// Tells the GEMV before that these repacked `weights` come next, and returns where this one learns the same.
    pub fn read_next(&self, weights: &Region) -> Lookahead {
        self.device.latest.as_ref().map(|latest| latest.follow_with(weights)).unwrap_or_default()
    }

    pub fn submit(self) -> Result<()> {
        let Self { device, steps, memory, .. } = self;
        device.submit(move |queue| {
            let _kept = &memory;
            steps.iter().try_for_each(|step| step(queue))
        })
    }
}
