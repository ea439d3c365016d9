//! What a device needs of a GPU. `cuda` provides it, unless that feature is off.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use simt::{Kernel, LaunchConfig, Tier};

use crate::tensor_map::TiledMatrix;
use crate::{Error, GpuInfo, Occupancy, Result};

#[cfg(feature = "cuda")]
pub use crate::cuda::{check_usable, current_context, list, open, open_stream};

#[cfg(not(feature = "cuda"))]
pub fn list() -> Result<Vec<GpuInfo>> {
    Err(Error::NoGpu("this program was built without the `cuda` feature".into()))
}

#[cfg(not(feature = "cuda"))]
pub fn open(_number: u32, _tier: Option<Tier>, _kernels: Option<&simt::Ptx>) -> Result<SharedGpu> {
    list().map(|_| unreachable!("listing fails without the feature"))
}

#[cfg(not(feature = "cuda"))]
pub unsafe fn open_stream(
    _stream: *mut c_void,
    tier: Option<Tier>,
    kernels: Option<&simt::Ptx>,
) -> Result<SharedGpu> {
    open(0, tier, kernels)
}

#[cfg(not(feature = "cuda"))]
pub fn current_context() -> Result<u64> {
    open(0, None, None).map(|_| 0)
}

#[cfg(not(feature = "cuda"))]
pub fn check_usable(number: u32, tier: Option<Tier>, kernels: &simt::Ptx) -> Result<()> {
    open(number, tier, Some(kernels)).map(drop)
}

pub type SharedGpu = Arc<dyn Gpu>;

/// Puts work on the GPU's stream.
pub type Enqueue<'a> = &'a mut dyn FnMut() -> Result<()>;

/// Launches an instantiated CUDA graph, which it owns.
pub type Replay = Box<dyn Fn() -> Result<()> + Send + Sync>;

/// Whose memory an allocation is in. Kernels reach both.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    Device,
    Host,
}

/// Fails if a launch of `kernel` has `broken` a limit.
pub fn check_limit(kernel: &Kernel<()>, broken: Option<String>) -> Result<()> {
    let Some(limit) = broken else { return Ok(()) };
    Err(Error::Invalid(format!("can't launch `{}`: {limit}", kernel.name())))
}

/// A point in a GPU's stream.
pub trait Marker: Send + Sync {
    /// Its `CUevent`.
    #[cfg(feature = "cuda")]
    fn handle(&self) -> *mut c_void;

    /// Waits until the stream is there.
    fn synchronize(&self) -> Result<()>;
}

/// One stream on one GPU.
pub trait Gpu: Send + Sync {
    fn info(&self) -> &GpuInfo;

    fn tier(&self) -> Tier;

    /// The address of `bytes` new bytes of zeros.
    fn allocate(&self, bytes: usize, placement: Placement) -> Result<u64>;

    /// Waits for the stream, and frees an allocation.
    ///
    /// # Safety
    ///
    /// `address` must come from `allocate` with this placement, and never be used again.
    unsafe fn free(&self, address: u64, placement: Placement);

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

    /// Copies within the GPU, or from another, after all work so far.
    ///
    /// # Safety
    ///
    /// Each range must lie inside an allocation, and they must not overlap.
    unsafe fn copy(&self, from: u64, to: u64, bytes: usize) -> Result<()>;

    /// Copies to the GPU after all work so far.
    ///
    /// # Safety
    ///
    /// The range must lie inside an allocation, and the bytes stay as they are until the stream has been waited for.
    unsafe fn start_write(&self, address: u64, bytes: &[u8]) -> Result<()>;

    /// Copies from the GPU after all work so far.
    ///
    /// # Safety
    ///
    /// The range must lie inside an allocation, and the bytes be left alone until the stream has been waited for.
    unsafe fn start_read(&self, address: u64, bytes: &mut [u8]) -> Result<()>;

    /// Starts a kernel, compiling it first if this is its first launch.
    ///
    /// # Safety
    ///
    /// `arguments` must point to values of the kernel's parameter types, with which it is sound.
    unsafe fn launch(
        &self,
        kernel: &Kernel<()>,
        config: &LaunchConfig,
        arguments: &[*mut c_void],
    ) -> Result<()>;

    /// How a kernel would fit, once it is compiled.
    fn occupancy(&self, kernel: &Kernel<()>, config: &LaunchConfig) -> Result<Occupancy>;

    /// The bytes of a descriptor for TMA.
    fn describe(&self, matrix: TiledMatrix) -> Result<[u8; simt::TensorMap::DESCRIPTOR_BYTES]>;

    fn synchronize(&self) -> Result<()>;

    /// Marks the end of all work so far.
    fn record(self: Arc<Self>) -> Result<Arc<dyn Marker>>;

    /// Keeps later work from starting before `marker` is reached.
    fn wait_for(&self, marker: &dyn Marker) -> Result<()>;

    /// Turns the launches that `enqueue` makes into a graph, and runs none of them.
    fn capture(self: Arc<Self>, enqueue: Enqueue<'_>) -> Result<Replay>;

    /// How long the GPU takes over what `enqueue` gives it.
    fn time(&self, enqueue: Enqueue<'_>) -> Result<Duration>;
}
