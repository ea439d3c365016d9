//! A stream on a GPU: its memory, its kernels and its clock.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cust::device::{Device, DeviceAttribute};
use cust::event::{Event, EventFlags};
use cust::memory::{self, AsyncCopyDestination, DevicePointer, DeviceSlice};
use cust::stream::Stream;
use simt::{Kernel, LaunchConfig, Tier, warp};

use super::context::Target;
use super::driver::{self, Handle};
use super::event::CudaEvent;
use super::kernel::Kernels;
use super::{Call, capture};
use crate::device::lock;
use crate::gpu::{Enqueue, Gpu, Marker, Placement, Replay};
use crate::memory::host_pointer;
use crate::tensor_map::TiledMatrix;
use crate::{DeviceSpec, Error, GpuInfo, Occupancy, Result};

pub struct CudaStream {
    info: GpuInfo,
    tier: Tier,
    kernels: Mutex<Kernels>,
    /// Where launches go instead of the stream, while a graph is captured.
    pub(super) capturing: Mutex<Option<Stream>>,
    // Last, since the fields above need it when they are dropped.
    target: Target,
}

impl CudaStream {
    pub fn new(info: GpuInfo, tier: Tier, target: Target) -> Self {
        Self { info, tier, kernels: Mutex::default(), capturing: Mutex::default(), target }
    }

    pub(super) fn enter(&self) -> Result<&Stream> {
        self.target.enter()
    }
}

/// # Safety
///
/// The range must lie inside an allocation.
unsafe fn slice(address: u64, bytes: usize) -> DeviceSlice<u8> {
    // SAFETY: the caller vouches for it.
    unsafe { DeviceSlice::from_raw_parts_mut(DevicePointer::from_raw(address), bytes) }
}

impl Gpu for CudaStream {
    fn info(&self) -> &GpuInfo {
        &self.info
    }

    fn tier(&self) -> Tier {
        self.tier
    }

    fn allocate(&self, bytes: usize, placement: Placement) -> Result<u64> {
        self.enter()?;
        if placement == Placement::Host {
            // SAFETY: the memory is cleared before anything can read it.
            let start = unsafe { memory::cuda_malloc_locked::<u8>(bytes) }.to("pin memory")?;
            // SAFETY: the range is the new allocation.
            unsafe { start.write_bytes(0, bytes) };
            // Pinned memory has one address for the host and the GPU.
            return Ok(start.expose_provenance() as u64);
        }
        // SAFETY: the memory is cleared below, before anything can read it.
        let allocated = unsafe { memory::cuda_malloc::<u8>(bytes) };
        if allocated.is_err() && driver::last_failure() == driver::OUT_OF_MEMORY {
            let device = DeviceSpec::Gpu(self.info.number).to_string();
            return Err(Error::OutOfMemory { device, bytes, free: self.free_memory().ok() });
        }
        let address = allocated.to("allocate memory")?.as_raw();
        // SAFETY: the range is the new allocation, which nothing else knows of.
        unsafe { self.fill(address, bytes, 0).inspect_err(|_| self.free(address, placement)) }?;
        Ok(address)
    }

    unsafe fn free(&self, address: u64, placement: Placement) {
        // An error here is one that every later call reports too.
        _ = self.synchronize();
        // SAFETY: no work uses the memory any longer, and the caller won't.
        _ = unsafe {
            match placement {
                Placement::Device => memory::cuda_free(DevicePointer::<u8>::from_raw(address)),
                Placement::Host => memory::cuda_free_locked(host_pointer(address)),
            }
        };
    }

    fn free_memory(&self) -> Result<usize> {
        self.enter()?;
        memory::mem_get_info().map(|(free, _total)| free).to("measure its memory")
    }

    unsafe fn pin(&self, start: *mut u8, bytes: usize) -> Result<()> {
        const FOR_ALL_CONTEXTS: u32 = 1;
        self.enter()?;
        // SAFETY: the caller vouches for the memory.
        unsafe { driver::cuMemHostRegister_v2(start, bytes, FOR_ALL_CONTEXTS) }.to("pin memory")
    }

    fn unpin(&self, start: *mut u8) -> Result<()> {
        self.synchronize()?;
        // SAFETY: the driver refuses an address that isn't pinned, and no copy is under way.
        unsafe { driver::cuMemHostUnregister(start) }.to("unpin memory")
    }

    unsafe fn fill(&self, address: u64, bytes: usize, value: u8) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        unsafe { slice(address, bytes).set_8_async(value, self.enter()?) }.to("fill memory")
    }

    unsafe fn copy(&self, from: u64, to: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the ranges.
        unsafe { slice(to, bytes).async_copy_from(&slice(from, bytes), self.enter()?) }
            .to("copy within the GPU")
    }

    unsafe fn start_write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range, and for the bytes.
        unsafe { slice(address, bytes.len()).async_copy_from(bytes, self.enter()?) }
            .to("copy to the GPU")
    }

    unsafe fn start_read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range, and for the bytes.
        unsafe { slice(address, bytes.len()).async_copy_to(bytes, self.enter()?) }
            .to("copy from the GPU")
    }

    unsafe fn launch(
        &self,
        kernel: &Kernel<()>,
        config: &LaunchConfig,
        arguments: &[Handle],
    ) -> Result<()> {
        let (own_stream, capturing) = (self.enter()?, lock(&self.capturing));
        let stream = capturing.as_ref().unwrap_or(own_stream);
        // SAFETY: the caller vouches for the arguments.
        unsafe {
            lock(&self.kernels).get(kernel, self.tier, config)?.launch(stream, config, arguments)
        }
    }

    fn occupancy(&self, kernel: &Kernel<()>, config: &LaunchConfig) -> Result<Occupancy> {
        const ACTION: &str = "work out a kernel's occupancy";
        self.enter()?;
        let (registers, blocks) =
            lock(&self.kernels).get(kernel, self.tier, config)?.fit(config).to(ACTION)?;
        let most_threads = Device::get_device(self.info.number)
            .and_then(|device| device.get_attribute(DeviceAttribute::MaxThreadsPerMultiprocessor))
            .to(ACTION)?;
        let resident = blocks * (config.block.count() as u32).next_multiple_of(warp::SIZE);
        Ok(Occupancy { registers, blocks, share: f64::from(resident) / f64::from(most_threads) })
    }

    fn describe(&self, matrix: TiledMatrix) -> Result<[u8; simt::TensorMap::DESCRIPTOR_BYTES]> {
        self.enter()?;
        super::tensor_map::describe(matrix)
    }

    fn synchronize(&self) -> Result<()> {
        self.enter()?.synchronize().to("finish its work")
    }

    fn record(self: Arc<Self>) -> Result<Arc<dyn Marker>> {
        Ok(Arc::new(CudaEvent::record(self)?))
    }

    fn wait_for(&self, marker: &dyn Marker) -> Result<()> {
        // SAFETY: the stream and the event are live.
        unsafe { driver::cuStreamWaitEvent(self.enter()?.as_inner().cast(), marker.handle(), 0) }
            .to("wait for an event")
    }

    fn capture(self: Arc<Self>, enqueue: Enqueue<'_>) -> Result<Replay> {
        let graph = capture::CudaGraph::capture(self, enqueue)?;
        Ok(Box::new(move || graph.launch()))
    }

    fn time(&self, enqueue: Enqueue<'_>) -> Result<Duration> {
        const ACTION: &str = "time its work";
        let stream = self.enter()?;
        let event = || Event::new(EventFlags::DEFAULT).to(ACTION);
        let (start, end) = (event()?, event()?);
        start.record(stream).to(ACTION)?;
        enqueue()?;
        end.record(stream).and_then(|()| end.synchronize()).to(ACTION)?;
        Ok(Duration::from_secs_f32(end.elapsed_time_f32(&start).to(ACTION)? / 1e3))
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        // Kernels must not be unloaded while they run.
        _ = self.synchronize();
    }
}
