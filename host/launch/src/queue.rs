//! The one way to touch a device's memory.

use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, slice};

use simt::{Arguments, Invocation, Kernel, LaunchConfig, Tier, sim};

use crate::error::ensure;
use crate::gpu::{SharedGpu, check_limit};
use crate::memory::host_pointer;
use crate::{Error, Region, Result};

/// A device's stream. The device keeps it behind a lock, so ops from several threads take turns, and none
/// of them sees another half done.
pub struct Queue {
    pub(crate) executor: Executor,
    pub(crate) device_id: u64,
    /// While this is set, launches are only noted here.
    pub(crate) dry_run: Option<Vec<(Kernel<()>, LaunchConfig)>>,
    /// What has been [sent](Self::send) since the last wait. It is dropped after the executor, which waits.
    under_way: Vec<Vec<u8>>,
}

pub(crate) enum Executor {
    Gpu(SharedGpu),
    Sim(sim::Stream),
    Cpu,
}

impl Executor {
    pub fn tier(&self) -> Option<Tier> {
        match self {
            Self::Gpu(gpu) => Some(gpu.tier()),
            Self::Sim(stream) => Some(stream.tier()),
            Self::Cpu => None,
        }
    }
}

impl Queue {
    pub(crate) fn new(executor: Executor) -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        Self {
            executor,
            device_id: OPENED.fetch_add(1, Ordering::Relaxed),
            dry_run: None,
            under_way: Vec::new(),
        }
    }

    /// Starts a kernel, after all work so far.
    ///
    /// # Safety
    ///
    /// The arguments must meet the kernel's conditions, and its views lie in this device's memory.
    #[track_caller]
    pub unsafe fn launch<A: Arguments>(
        &mut self,
        kernel: Kernel<A>,
        config: LaunchConfig,
        arguments: A,
    ) -> Result<()> {
        // SAFETY: the caller vouches for it.
        unsafe { self.run(&Invocation::new(&kernel, &arguments), &config) }
    }

    /// All of [`launch`](Self::launch) that is the same for every kernel.
    #[track_caller]
    unsafe fn run(&mut self, invocation: &Invocation<'_>, config: &LaunchConfig) -> Result<()> {
        let kernel = invocation.kernel();
        let check = |tier| check_limit(&kernel, invocation.broken_limit(config, tier));
        if let (Some(launches), Some(tier)) = (&mut self.dry_run, self.executor.tier()) {
            return check(tier).map(|()| launches.push((kernel, *config)));
        }
        match &mut self.executor {
            Executor::Gpu(gpu) => {
                check(gpu.tier())?;
                // SAFETY: the arguments have the kernel's own parameter types, and the caller vouches for their values.
                invocation
                    .with_pointers(|pointers| unsafe { gpu.launch(&kernel, config, pointers) })
            }
            // SAFETY: this device's memory is the host's, and only the holder of its queue touches it.
            Executor::Sim(stream) => Ok(unsafe { stream.run(invocation, config) }?),
            Executor::Cpu => Err(Error::runs_no_kernels()),
        }
    }

    /// Waits for all work so far, and reports an error in any of it.
    pub fn synchronize(&mut self) -> Result<()> {
        match &mut self.executor {
            Executor::Gpu(gpu) => gpu.synchronize()?,
            Executor::Sim(stream) => stream.synchronize(),
            Executor::Cpu => {}
        }
        self.under_way.clear();
        Ok(())
    }

    /// Copies `bytes` to `region` after all work so far, and waits for that.
    pub fn write(&mut self, region: &Region, bytes: &[u8]) -> Result<()> {
        // SAFETY: the bytes outlive the wait.
        unsafe { self.start_write(region, bytes) }.and(self.synchronize())
    }

    /// [`write`](Self::write) without the wait.
    ///
    /// # Safety
    ///
    /// The bytes must stay as they are until the device, or a later [event](crate::Event) of it, has been waited for.
    pub unsafe fn start_write(&mut self, region: &Region, bytes: &[u8]) -> Result<()> {
        self.check_copy(region, bytes)?;
        if let Executor::Gpu(gpu) = &self.executor {
            // SAFETY: a region lies inside an allocation, and the caller vouches for the bytes.
            return unsafe { gpu.start_write(region.address(), bytes) };
        }
        self.on_host([], region, |[], target| target.copy_from_slice(bytes));
        self.synchronize()
    }

    /// [`start_write`](Self::start_write) of bytes that it keeps. For a few, a wait would take longer than the copy.
    pub fn send(&mut self, region: &Region, bytes: Vec<u8>) -> Result<()> {
        /// What waits to be freed stays small.
        const MOST_UNDER_WAY: usize = 32;
        // SAFETY: the bytes are kept until the stream has been waited for.
        let started = unsafe { self.start_write(region, &bytes) };
        self.under_way.push(bytes);
        if self.under_way.len() > MOST_UNDER_WAY {
            started.and(self.synchronize())
        } else {
            started
        }
    }

    /// Sets each byte of `region`, after all work so far.
    pub fn fill(&mut self, region: &Region, value: u8) -> Result<()> {
        self.check_owns(region)?;
        if let Executor::Gpu(gpu) = &self.executor {
            // SAFETY: a region lies inside an allocation.
            return unsafe { gpu.fill(region.address(), region.len(), value) };
        }
        self.on_host([], region, |[], target| target.fill(value));
        self.synchronize()
    }

    /// Copies one region to another of its size that doesn't overlap it, after all work so far.
    pub fn copy(&mut self, from: &Region, to: &Region) -> Result<()> {
        let (source, target) = (from.len(), to.len());
        ensure!(source == target, Shape, "can't copy between {source} and {target} bytes");
        ensure!(!from.overlaps(to), Invalid, "the two sides of a copy overlap");
        [from, to].into_iter().try_for_each(|region| self.check_owns(region))?;
        if let Executor::Gpu(gpu) = &self.executor {
            // SAFETY: a region lies inside an allocation, and these two are apart.
            return unsafe { gpu.copy(from.address(), to.address(), source) };
        }
        self.on_host([from], to, |[source], target| target.copy_from_slice(source));
        self.synchronize()
    }

    /// Copies `region` to `bytes` after all work so far, and waits for that.
    pub fn read(&mut self, region: &Region, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the bytes outlive the wait.
        unsafe { self.start_read(region, bytes) }.and(self.synchronize())
    }

    /// [`read`](Self::read) without the wait.
    ///
    /// # Safety
    ///
    /// The bytes must be left alone until the device, or a later [event](crate::Event) of it, has been waited for.
    pub unsafe fn start_read(&mut self, region: &Region, bytes: &mut [u8]) -> Result<()> {
        self.check_copy(region, bytes)?;
        if let Executor::Gpu(gpu) = &self.executor {
            // SAFETY: a region lies inside an allocation, and the caller vouches for the bytes.
            return unsafe { gpu.start_read(region.address(), bytes) };
        }
        self.on_host([], region, |[], source| bytes.copy_from_slice(source));
        self.synchronize()
    }

    /// Lends regions as slices, on a device whose memory is the host's.
    ///
    /// # Panics
    ///
    /// On a GPU, if a region is another device's, or if the output overlaps an input.
    pub fn on_host<const N: usize, R>(
        &mut self,
        inputs: [&Region; N],
        output: &Region,
        work: impl FnOnce([&[u8]; N], &mut [u8]) -> R,
    ) -> R {
        assert!(!matches!(self.executor, Executor::Gpu(_)), "a GPU's memory is not the host's");
        assert!(inputs.iter().chain([&output]).all(|region| region.device_id() == self.device_id));
        assert!(!inputs.iter().any(|input| input.overlaps(output)));
        // Borrowed memory of no size may be at address 0, which no slice can be.
        let pointer = |region: &Region| host_pointer(region.address().max(1));
        // SAFETY: the regions are live host memory that only the holder of this queue touches, and
        // the one that is written overlaps no other.
        unsafe {
            let inputs =
                inputs.map(|input| slice::from_raw_parts(pointer(input).cast_const(), input.len()));
            work(inputs, slice::from_raw_parts_mut(pointer(output), output.len()))
        }
    }

    pub(crate) fn check_owns(&self, region: &Region) -> Result<()> {
        ensure!(region.device_id() == self.device_id, Invalid, "the memory is another Device's");
        Ok(())
    }

    fn check_copy(&self, region: &Region, bytes: &[u8]) -> Result<()> {
        let (there, here) = (region.len(), bytes.len());
        ensure!(there == here, Shape, "can't copy between {there} and {here} bytes");
        self.check_owns(region)
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").finish_non_exhaustive()
    }
}
