//! What the library needs of a GPU. `cuda` provides it, unless that feature is off.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use simt::{Kernel, LaunchConfig, MissingPtx, Tier};

use super::{GpuInfo, Occupancy, TiledMatrix};
use crate::{Error, Result};

#[cfg(feature = "cuda")]
pub use crate::cuda::{current_context, list, open, open_stream};

#[cfg(not(feature = "cuda"))]
pub fn list() -> Result<Vec<GpuInfo>> {
    Err(Error::NoGpu("this program was built without qgemm's `cuda` feature".into()))
}

#[cfg(not(feature = "cuda"))]
pub fn open(_number: u32, _tier: Option<Tier>) -> Result<SharedGpu> {
    list().map(|_| unreachable!("listing fails without the feature"))
}

#[cfg(not(feature = "cuda"))]
pub unsafe fn open_stream(_stream: *mut c_void, tier: Option<Tier>) -> Result<SharedGpu> {
    open(0, tier)
}

#[cfg(not(feature = "cuda"))]
pub fn current_context() -> Result<u64> {
    open(0, None).map(|_| 0)
}

pub type SharedGpu = Arc<dyn Gpu>;

/// Puts work on the GPU's stream.
pub type Enqueue<'a> = &'a mut dyn FnMut() -> Result<()>;

/// Launches an instantiated CUDA graph, which it owns.
pub type Replay = Box<dyn Fn() -> Result<()> + Send + Sync>;

/// A kernel, without the types of its arguments.
#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only a driver reads it"))]
pub struct Entry<'a> {
    pub module_path: &'static str,
    pub name: &'static str,
    pub ptx: &'a dyn Fn(Tier) -> std::result::Result<String, MissingPtx>,
}

/// Lends the [`Entry`] of `kernel` to `work`, unless `config` breaks a limit of the kernel or of `gpu`.
pub fn with_entry<A, R>(
    gpu: &SharedGpu,
    kernel: &Kernel<A>,
    config: &LaunchConfig,
    work: impl FnOnce(Entry<'_>) -> Result<R>,
) -> Result<R> {
    let (module_path, name) = (kernel.module_path(), kernel.name());
    if let Some(limit) = kernel.broken_limit(config, gpu.tier()) {
        return Err(Error::Invalid(format!("can't launch `{name}`: {limit}")));
    }
    work(Entry { module_path, name, ptx: &|tier| kernel.ptx(tier) })
}

/// One stream on one GPU.
pub trait Gpu: Send + Sync {
    fn info(&self) -> &GpuInfo;

    fn tier(&self) -> Tier;

    /// The address of `bytes` new bytes of zeros.
    fn allocate(&self, bytes: usize) -> Result<u64>;

    /// Waits for the stream, and frees an allocation.
    ///
    /// # Safety
    ///
    /// `address` must come from `allocate`, and never be used again.
    unsafe fn free(&self, address: u64);

    /// How many bytes can still be allocated.
    fn free_memory(&self) -> Result<usize>;

    /// Locks host memory in place, so that copies need no staging.
    ///
    /// # Safety
    ///
    /// The memory must stay allocated until it is unpinned.
    unsafe fn pin(&self, start: *mut u8, bytes: usize) -> Result<()>;

    /// Undoes [`pin`](Self::pin).
    fn unpin(&self, start: *mut u8) -> Result<()>;

    /// Sets each byte of a range, after all work so far.
    ///
    /// # Safety
    ///
    /// The range must lie inside an allocation.
    unsafe fn fill(&self, address: u64, bytes: usize, value: u8) -> Result<()>;

    /// Copies to the GPU after all work so far, and waits for that.
    ///
    /// # Safety
    ///
    /// The range must lie inside an allocation.
    unsafe fn write(&self, address: u64, bytes: &[u8]) -> Result<()>;

    /// Copies from the GPU after all work so far, and waits for that.
    ///
    /// # Safety
    ///
    /// The range must lie inside an allocation.
    unsafe fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()>;

    /// Starts a kernel, compiling it first if this is its first launch.
    ///
    /// # Safety
    ///
    /// `arguments` must point to values of the kernel's parameter types, with which it is sound.
    unsafe fn launch(
        &self,
        entry: Entry<'_>,
        config: &LaunchConfig,
        arguments: &[*mut c_void],
    ) -> Result<()>;

    /// How a kernel would fit, once it is compiled.
    fn occupancy(&self, entry: Entry<'_>, config: &LaunchConfig) -> Result<Occupancy>;

    /// The bytes of a descriptor for TMA.
    fn describe(&self, matrix: TiledMatrix) -> Result<[u8; simt::TensorMap::DESCRIPTOR_BYTES]>;

    fn synchronize(&self) -> Result<()>;

    /// Turns the launches that `enqueue` makes into a graph, and runs none of them.
    fn capture(self: Arc<Self>, enqueue: Enqueue<'_>) -> Result<Replay>;

    /// How long the GPU takes over what `enqueue` gives it.
    fn time(&self, enqueue: Enqueue<'_>) -> Result<Duration>;
}
