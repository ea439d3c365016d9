//! A stream on a GPU: its memory, its kernels and its clock.

use std::collections::HashMap;
use std::collections::hash_map::Entry as Slot;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cust::context::{CurrentContext, ResourceLimit};
use cust::device::{Device, DeviceAttribute};
use cust::memory::{self, DevicePointer};
use cust::module::Module;
use simt::{LaunchConfig, Tier, warp};

use super::context::Target;
use super::driver::{self, Handle, Owned};
use super::{Call, capture};
use crate::device::TiledMatrix;
use crate::device::gpu::{Enqueue, Entry, Gpu, Replay};
use crate::device::lock;
use crate::{DeviceSpec, Error, GpuInfo, Occupancy, Result};

pub struct CudaStream {
    info: GpuInfo,
    tier: Tier,
    kernels: Mutex<HashMap<(&'static str, &'static str), LoadedKernel>>,
    /// Where launches go instead of the stream, while a graph is captured.
    pub(super) capturing: AtomicPtr<c_void>,
    // Last, since the fields above need it when they are dropped.
    target: Target,
}

struct LoadedKernel {
    function: Handle,
    /// A launch gets more than 48 KiB only if that has been asked for beforehand.
    allowed_shared_bytes: u32,
    _module: Module,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for LoadedKernel {}

impl CudaStream {
    pub fn new(info: GpuInfo, tier: Tier, target: Target) -> Self {
        Self { info, tier, kernels: Mutex::default(), capturing: AtomicPtr::default(), target }
    }

    pub(super) fn enter(&self) -> Result<Handle> {
        self.target.enter()
    }

    /// The kernel, loaded and allowed `shared_bytes` of dynamic shared memory.
    fn function(&self, entry: &Entry<'_>, shared_bytes: u32) -> Result<Handle> {
        const MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
        let mut kernels = lock(&self.kernels);
        let kernel = match kernels.entry((entry.module_path, entry.name)) {
            Slot::Occupied(slot) => slot.into_mut(),
            Slot::Vacant(slot) => slot.insert(self.load(entry)?),
        };
        if shared_bytes > kernel.allowed_shared_bytes {
            // SAFETY: the function is loaded.
            let status = unsafe {
                driver::cuFuncSetAttribute(
                    kernel.function,
                    MAX_DYNAMIC_SHARED_SIZE_BYTES,
                    shared_bytes,
                )
            };
            status.to(format_args!(
                "give kernel `{}` {shared_bytes} bytes of shared memory",
                entry.name
            ))?;
            kernel.allowed_shared_bytes = shared_bytes;
        }
        Ok(kernel.function)
    }

    fn load(&self, entry: &Entry<'_>) -> Result<LoadedKernel> {
        let action = format!("load kernel `{}`", entry.name);
        let ptx =
            (entry.ptx)(self.tier).map_err(|missing| Error::Unsupported(missing.to_string()))?;
        if ptx.contains("vprintf") {
            // Formatting calls through pointers, so the driver can't work out how much stack it needs.
            const FORMATTING_STACK_BYTES: usize = 6 << 10;
            CurrentContext::set_resource_limit(ResourceLimit::StackSize, FORMATTING_STACK_BYTES)
                .to(&action)?;
        }
        let module = Module::from_ptx(ptx, &[]).to(&action)?;
        let function = module.get_function(entry.name).to(&action)?.to_raw().cast();
        Ok(LoadedKernel { function, allowed_shared_bytes: 0, _module: module })
    }
}

impl Gpu for CudaStream {
    fn info(&self) -> &GpuInfo {
        &self.info
    }

    fn tier(&self) -> Tier {
        self.tier
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        self.enter()?;
        // SAFETY: the memory is cleared below, before anything can read it.
        let allocated = unsafe { memory::cuda_malloc::<u8>(bytes) };
        if allocated.is_err() && driver::last_failure() == driver::OUT_OF_MEMORY {
            let device = DeviceSpec::Gpu(self.info.number).to_string();
            return Err(Error::OutOfMemory { device, bytes, free: self.free_memory().ok() });
        }
        let address = allocated.to("allocate memory")?.as_raw();
        // SAFETY: the range is the new allocation, which nothing else knows of.
        unsafe { self.fill(address, bytes, 0).inspect_err(|_| self.free(address)) }?;
        Ok(address)
    }

    unsafe fn free(&self, address: u64) {
        // An error here is one that every later call reports too.
        _ = self.synchronize();
        // SAFETY: no work uses the memory any longer, and the caller won't.
        _ = unsafe { memory::cuda_free(DevicePointer::<u8>::from_raw(address)) };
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
        self.enter()?;
        // SAFETY: the driver refuses an address that isn't pinned, and no copy outlasts its call.
        unsafe { driver::cuMemHostUnregister(start) }.to("unpin memory")
    }

    unsafe fn fill(&self, address: u64, bytes: usize, value: u8) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        unsafe { driver::cuMemsetD8Async(address, value, bytes, self.enter()?) }.to("fill memory")
    }

    unsafe fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range, and `bytes` outlives the wait below.
        unsafe {
            driver::cuMemcpyHtoDAsync_v2(address, bytes.as_ptr(), bytes.len(), self.enter()?)
        }
        .to("copy to the GPU")?;
        self.synchronize()
    }

    unsafe fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range, and `bytes` outlives the wait below.
        unsafe {
            driver::cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr(), address, bytes.len(), self.enter()?)
        }
        .to("copy from the GPU")?;
        self.synchronize()
    }

    unsafe fn launch(
        &self,
        entry: Entry<'_>,
        config: &LaunchConfig,
        arguments: &[Handle],
    ) -> Result<()> {
        let (own_stream, capturing) = (self.enter()?, self.capturing.load(Ordering::Relaxed));
        let stream = if capturing.is_null() { own_stream } else { capturing };
        let (function, arguments, none) =
            (self.function(&entry, config.shared_bytes)?, arguments.as_ptr(), ptr::null_mut());
        let (grid, block, shared_bytes) = (config.grid.0, config.block.0, config.shared_bytes);
        let status = if config.overlaps_previous && self.tier >= Tier::Sm90a {
            let attributes = &raw const driver::OVERLAP_PREVIOUS;
            let config = driver::LaunchConfig {
                grid,
                block,
                shared_bytes,
                stream,
                attributes,
                attribute_count: 1,
            };
            // SAFETY: the caller vouches for the arguments.
            unsafe { driver::cuLaunchKernelEx(&config, function, arguments, none) }
        } else {
            let ([gx, gy, gz], [bx, by, bz]) = (grid, block);
            // SAFETY: the caller vouches for the arguments.
            unsafe {
                driver::cuLaunchKernel(
                    function,
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                    shared_bytes,
                    stream,
                    arguments,
                    none,
                )
            }
        };
        status.to(format_args!("launch kernel `{}`", entry.name))
    }

    fn occupancy(&self, entry: Entry<'_>, config: &LaunchConfig) -> Result<Occupancy> {
        const ACTION: &str = "work out a kernel's occupancy";
        const NUM_REGS: u32 = 4;
        self.enter()?;
        let function = self.function(&entry, config.shared_bytes)?;
        let (threads, shared_bytes) = (config.block.count() as u32, config.shared_bytes as usize);
        let (mut registers, mut blocks) = (0, 0);
        // SAFETY: the function is loaded.
        unsafe {
            driver::cuFuncGetAttribute(&mut registers, NUM_REGS, function).to(ACTION)?;
            driver::cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                function,
                threads,
                shared_bytes,
            )
            .to(ACTION)?;
        }
        let most_threads = Device::get_device(self.info.number)
            .and_then(|device| device.get_attribute(DeviceAttribute::MaxThreadsPerMultiprocessor))
            .to(ACTION)?;
        let resident = blocks * threads.next_multiple_of(warp::SIZE);
        Ok(Occupancy { registers, blocks, share: f64::from(resident) / f64::from(most_threads) })
    }

    fn describe(&self, matrix: TiledMatrix) -> Result<[u8; simt::TensorMap::DESCRIPTOR_BYTES]> {
        self.enter()?;
        super::tensor_map::describe(matrix)
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { driver::cuStreamSynchronize(self.enter()?) }.to("finish its work")
    }

    fn capture(self: Arc<Self>, enqueue: Enqueue<'_>) -> Result<Replay> {
        let graph = capture::CudaGraph::capture(self, enqueue)?;
        Ok(Box::new(move || graph.launch()))
    }

    fn time(&self, enqueue: Enqueue<'_>) -> Result<Duration> {
        const ACTION: &str = "time its work";
        let (stream, mut milliseconds) = (self.enter()?, 0.0);
        let [mut start, mut end] = [(); 2].map(|()| Owned::empty(driver::cuEventDestroy_v2));
        // SAFETY: each call gets handles that the ones before it have made.
        unsafe {
            driver::cuEventCreate(&mut start.0, 0).to(ACTION)?;
            driver::cuEventCreate(&mut end.0, 0).to(ACTION)?;
            driver::cuEventRecord(start.0, stream).to(ACTION)?;
            enqueue()?;
            driver::cuEventRecord(end.0, stream).to(ACTION)?;
            driver::cuEventSynchronize(end.0).to(ACTION)?;
            driver::cuEventElapsedTime(&mut milliseconds, start.0, end.0).to(ACTION)?;
        }
        Ok(Duration::from_secs_f32(milliseconds / 1e3))
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        // Kernels must not be unloaded while they run.
        _ = self.synchronize();
    }
}
