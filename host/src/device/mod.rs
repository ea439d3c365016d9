//! Devices, as the ops see them: a stream from [`launch`], and the memory that all its ops share.

mod graph;
mod lookahead;
mod plan;
mod status;
mod workspace;

use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, MutexGuard};

pub use graph::Graph;
use launch::{DeviceInfo, DeviceSpec, GpuInfo, Occupancy};
pub(crate) use launch::{Queue, Region};
use lookahead::Latest;
pub(crate) use lookahead::Lookahead;
pub(crate) use plan::Plan;
use simt::{Arguments, Kernel, LaunchConfig, Tier};
pub(crate) use status::report_bad_index;
use workspace::Workspace;

use crate::error::ensure;
use crate::{Error, Result};

/// Where tensors live and ops run: a GPU, the simulator or the CPU reference.
///
/// A device is one stream of work. Ops check their arguments and return without waiting for the GPU;
/// they run in the order of the calls, and reading a tensor waits for them.
///
/// Clones are handles to the same stream, and any thread may use them and their tensors. To run two
/// streams side by side, open the GPU twice; a tensor belongs to the device that made it.
#[derive(Clone)]
pub struct Device {
    stream: launch::Device,
    workspace: Arc<Workspace>,
    /// Only the handle of a capture has it.
    latest: Option<Arc<Latest>>,
}

/// Has the ops share a stream with kernels of your own.
impl From<launch::Device> for Device {
    fn from(stream: launch::Device) -> Self {
        Self { stream, workspace: Arc::default(), latest: None }
    }
}

/// The stream of the ops, for [buffers](launch::Buffer) and kernels of your own.
impl AsRef<launch::Device> for Device {
    fn as_ref(&self) -> &launch::Device {
        &self.stream
    }
}

impl Device {
    /// Opens the device that `QGEMM_DEVICE` names, or else [`DeviceSpec::Auto`].
    pub fn from_env() -> Result<Self> {
        Self::open(DeviceSpec::from_env()?)
    }

    /// Opens a device, with the best tier of kernels that it runs or the one that `QGEMM_ARCH` forces.
    ///
    /// Asking for a GPU where there is none is an error that says why, never a fallback.
    pub fn open(spec: DeviceSpec) -> Result<Self> {
        Ok(launch::Device::open_for(&kernels::PTX, spec, None)?.into())
    }

    /// Opens a device with the kernels of `tier`.
    pub fn open_with_tier(spec: DeviceSpec, tier: Tier) -> Result<Self> {
        Ok(launch::Device::open_for(&kernels::PTX, spec, Some(tier))?.into())
    }

    /// A device whose ops go to a CUDA stream of yours, in the calling thread's current context.
    ///
    /// That context becomes current on any thread that uses the device. You may capture its ops in a
    /// graph of your own once they have run with the same shapes, since they then allocate nothing. The
    /// device must outlive that graph.
    ///
    /// # Safety
    ///
    /// `stream` must be a `CUstream` of that context, or null. Both must outlive the device.
    pub unsafe fn on_stream(stream: *mut c_void) -> Result<Self> {
        // SAFETY: the caller vouches for it.
        let stream = unsafe { launch::Device::on_stream(&kernels::PTX, stream) }?;
        Ok(Self { stream, workspace: Arc::new(Workspace::that_frees_nothing()), latest: None })
    }

    /// The GPUs of this machine, or why none can be found.
    pub fn gpus() -> Result<Vec<GpuInfo>> {
        Ok(launch::Device::gpus()?)
    }

    /// Fails with the reason if this GPU, or its driver, can't run the kernels. Unlike opening it, that takes none of its memory.
    pub fn check_usable(gpu: &GpuInfo) -> Result<()> {
        Ok(launch::Device::check_usable(&kernels::PTX, gpu)?)
    }

    /// What this device is.
    pub fn info(&self) -> &DeviceInfo {
        self.stream.info()
    }

    /// How many bytes a GPU has left. The other devices don't know.
    pub fn free_memory(&self) -> Result<Option<usize>> {
        Ok(self.stream.free_memory()?)
    }

    /// Runs a kernel of your own. [`Tensor::global`](crate::Tensor::global) makes its views.
    ///
    /// # Safety
    ///
    /// Each view must be of a tensor of this device that lives as long as the launch can run (in a
    /// [capture](Self::capture), as long as the graph). On a GPU the kernel must also be free of the
    /// mistakes that the simulator [reports](simt::sim::FaultKind).
    #[track_caller]
    pub unsafe fn launch<A: Arguments>(
        &self,
        kernel: Kernel<A>,
        config: LaunchConfig,
        arguments: A,
    ) -> Result<()> {
        // SAFETY: the caller vouches for it.
        Ok(unsafe { self.stream.launch(kernel, config, arguments) }?)
    }

    /// Compiles `kernel` for this GPU, and says how it would fit if launched with `config`.
    pub fn occupancy<A>(&self, kernel: &Kernel<A>, config: &LaunchConfig) -> Result<Occupancy> {
        Ok(self.stream.occupancy(kernel, config)?)
    }

    /// Runs an op now, or adds it to the graph that is being captured.
    pub(crate) fn submit<E: Into<Error>>(
        &self,
        op: impl Fn(&mut Queue) -> std::result::Result<(), E> + Send + Sync + 'static,
    ) -> Result<()> {
        let failed = |error: E| launch::Error::Op(Box::<Error>::new(error.into()));
        Ok(self.stream.submit(move |queue| op(queue).map_err(failed))?)
    }

    pub(crate) fn queue(&self) -> MutexGuard<'_, Queue> {
        self.stream.queue()
    }

    pub(crate) fn allocate(&self, bytes: usize) -> Result<Region> {
        Ok(self.stream.allocate(bytes)?)
    }

    /// A handle that runs ops at once, for a tensor to keep.
    pub(crate) fn owner(&self) -> Self {
        Self {
            stream: self.stream.outside_capture(),
            workspace: self.workspace.clone(),
            latest: None,
        }
    }

    /// Fails unless `owner`, the device of the argument called `what`, is this one.
    pub(crate) fn check_owns(&self, what: &str, owner: &Self) -> Result<()> {
        let is_ours = Arc::ptr_eq(&self.workspace, &owner.workspace);
        ensure!(is_ours, Invalid, "{what} was made by another Device");
        Ok(())
    }

    /// The multiprocessors to spread work over. The simulator has an H100's, and so its launch shapes.
    pub(crate) fn multiprocessors(&self) -> u32 {
        self.info().gpu.as_ref().map_or(132, |gpu| gpu.multiprocessors)
    }

    pub(crate) fn is_reference(&self) -> bool {
        self.info().spec == DeviceSpec::Cpu
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stream.fmt(f)
    }
}
