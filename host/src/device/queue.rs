//! The one way to touch a device's memory. A device keeps its queue behind a lock, so ops from
//! several threads take turns, and none of them sees another half done.

use std::slice;

use simt::{Arguments, Kernel, LaunchConfig, sim};

use super::gpu::{SharedGpu, with_entry};
use super::memory::{Region, host_pointer};
use crate::{Error, Result};

pub enum Queue {
    Gpu(SharedGpu),
    Sim(sim::Stream),
    Cpu,
}

impl Queue {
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
        match self {
            Self::Gpu(gpu) => with_entry(gpu, &kernel, &config, |entry| {
                // SAFETY: `A` is the kernel's own parameter types, and the caller vouches for the values.
                arguments.with_pointers(|pointers| unsafe { gpu.launch(entry, &config, pointers) })
            }),
            // SAFETY: this device's memory is the host's, and only the holder of its queue touches it.
            Self::Sim(stream) => Ok(unsafe { stream.launch(&kernel, &config, arguments) }?),
            Self::Cpu => {
                Err(Error::Unsupported("the cpu device runs no kernels; use sim or gpu".into()))
            }
        }
    }

    pub fn synchronize(&mut self) -> Result<()> {
        match self {
            Self::Gpu(gpu) => return gpu.synchronize(),
            Self::Sim(stream) => stream.synchronize(),
            Self::Cpu => {}
        }
        Ok(())
    }

    /// Fills `region`, which must be this device's, after all work so far.
    pub fn write(&mut self, region: &Region, bytes: &[u8]) -> Result<()> {
        assert_eq!(region.len(), bytes.len());
        if let Self::Gpu(gpu) = self {
            // SAFETY: a region lies inside an allocation.
            return unsafe { gpu.write(region.address(), bytes) };
        }
        self.on_host([], region, |[], target| target.copy_from_slice(bytes));
        self.synchronize()
    }

    /// Sets each byte of `region`, which must be this device's, after all work so far.
    pub fn fill(&mut self, region: &Region, value: u8) -> Result<()> {
        if let Self::Gpu(gpu) = self {
            // SAFETY: a region lies inside an allocation.
            return unsafe { gpu.fill(region.address(), region.len(), value) };
        }
        self.on_host([], region, |[], target| target.fill(value));
        self.synchronize()
    }

    /// Copies `region`, which must be this device's, after all work so far.
    pub fn read(&mut self, region: &Region, bytes: &mut [u8]) -> Result<()> {
        assert_eq!(region.len(), bytes.len());
        if let Self::Gpu(gpu) = self {
            // SAFETY: a region lies inside an allocation.
            return unsafe { gpu.read(region.address(), bytes) };
        }
        self.on_host([], region, |[], source| bytes.copy_from_slice(source));
        self.synchronize()
    }

    /// Lends regions of a device whose memory is the host's as slices.
    pub fn on_host<const N: usize, R>(
        &mut self,
        inputs: [&Region; N],
        output: &Region,
        work: impl FnOnce([&[u8]; N], &mut [u8]) -> R,
    ) -> R {
        assert!(
            !matches!(self, Self::Gpu(_)) && !inputs.iter().any(|input| input.overlaps(output))
        );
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
}
