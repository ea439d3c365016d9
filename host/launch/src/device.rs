//! Opening a device, and giving it work.

use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use simt::{Arguments, Kernel, LaunchConfig, Ptx, Tier, sim};

use crate::gpu::{self, SharedGpu};
use crate::graph::Recording;
use crate::queue::Executor;
use crate::spec::forced_tier;
use crate::{DeviceInfo, DeviceSpec, Error, GpuInfo, Queue, Result};

/// One stream of work, on a GPU or on the simulator.
///
/// Launches return without waiting for a GPU. They run in the order of the calls, and reading a buffer
/// waits for them.
///
/// Clones are handles to the same stream, and any thread may use them and their memory. To run two
/// streams side by side, open the GPU twice; memory belongs to the device that allocated it.
#[derive(Clone)]
pub struct Device {
    shared: Arc<Shared>,
    /// Set in the handle that [`Device::capture`] lends out.
    pub(crate) recording: Option<Recording>,
}

struct Shared {
    info: DeviceInfo,
    gpu: Option<SharedGpu>,
    queue: Mutex<Queue>,
    id: u64,
}

impl Device {
    /// Opens the device that `QGEMM_DEVICE` names, or else [`DeviceSpec::Auto`].
    pub fn from_env() -> Result<Self> {
        Self::open(DeviceSpec::from_env()?)
    }

    /// Opens a device, with the best tier that it runs or the one that `QGEMM_ARCH` forces.
    ///
    /// Asking for a GPU where there is none is an error that says why, never a fallback.
    pub fn open(spec: DeviceSpec) -> Result<Self> {
        Self::open_as(spec, forced_tier()?, None)
    }

    /// Opens a device that runs kernels as `tier`.
    pub fn open_with_tier(spec: DeviceSpec, tier: Tier) -> Result<Self> {
        Self::open_as(spec, Some(tier), None)
    }

    /// Like [`open`](Self::open), or with a `tier` like [`open_with_tier`](Self::open_with_tier), but a GPU
    /// counts as usable only in the tiers that these `kernels` were built for.
    pub fn open_for(kernels: &Ptx, spec: DeviceSpec, tier: Option<Tier>) -> Result<Self> {
        Self::open_as(spec, tier.map_or_else(forced_tier, |tier| Ok(Some(tier)))?, Some(kernels))
    }

    /// Where to test `kernels`: the simulator, and then the GPU if there is one.
    ///
    /// `QGEMM_DEVICE=sim` leaves the GPU out, and `QGEMM_DEVICE=gpu` makes its absence an error.
    pub fn simulator_and_gpu(kernels: &Ptx) -> Result<Vec<Self>> {
        let chosen = Self::open_for(kernels, DeviceSpec::from_env()?, None)?;
        let gpu = chosen.info().gpu.is_some().then_some(chosen);
        Ok([Self::open(DeviceSpec::Sim)?].into_iter().chain(gpu).collect())
    }

    /// A device whose `kernels` go to a CUDA stream of yours, in the calling thread's current context.
    ///
    /// That context becomes current on any thread that uses the device.
    ///
    /// # Safety
    ///
    /// `stream` must be a `CUstream` of that context, or null. Both must outlive the device.
    pub unsafe fn on_stream(kernels: &Ptx, stream: *mut c_void) -> Result<Self> {
        // SAFETY: the caller vouches for it.
        let gpu = unsafe { gpu::open_stream(stream, forced_tier()?, Some(kernels)) }?;
        Ok(Self::new(Executor::Gpu(gpu), None))
    }

    /// A number that tells the calling thread's CUDA context from all others, and so which of the
    /// devices from [`on_stream`](Self::on_stream) a stream belongs to.
    pub fn current_context() -> Result<u64> {
        gpu::current_context()
    }

    fn open_as(spec: DeviceSpec, tier: Option<Tier>, kernels: Option<&Ptx>) -> Result<Self> {
        let simulator = || Executor::Sim(sim::Stream::new(tier.unwrap_or(Tier::Sm90a)));
        let (executor, fallback_reason) = match spec {
            DeviceSpec::Gpu(number) => (Executor::Gpu(gpu::open(number, tier, kernels)?), None),
            DeviceSpec::Sim => (simulator(), None),
            DeviceSpec::Cpu => (Executor::Cpu, None),
            DeviceSpec::Auto => match gpu::open(0, tier, kernels) {
                Ok(gpu) => (Executor::Gpu(gpu), None),
                Err(reason) => (simulator(), Some(reason.to_string())),
            },
        };
        if !matches!(executor, Executor::Gpu(_)) {
            sim::start_workers().map_err(|error| Error::Unsupported(error.to_string()))?;
        }
        Ok(Self::new(executor, fallback_reason))
    }

    fn new(executor: Executor, fallback_reason: Option<String>) -> Self {
        let (spec, gpu) = match &executor {
            Executor::Gpu(gpu) => (DeviceSpec::Gpu(gpu.info().number), Some(gpu.clone())),
            Executor::Sim(_) => (DeviceSpec::Sim, None),
            Executor::Cpu => (DeviceSpec::Cpu, None),
        };
        let gpu_info = gpu.as_ref().map(|gpu| gpu.info().clone());
        let info = DeviceInfo { spec, tier: executor.tier(), gpu: gpu_info, fallback_reason };
        let queue = Queue::new(executor);
        let shared = Shared { info, gpu, id: queue.device_id, queue: Mutex::new(queue) };
        Self { shared: Arc::new(shared), recording: None }
    }

    /// The GPUs of this machine, or why none can be found.
    pub fn gpus() -> Result<Vec<GpuInfo>> {
        gpu::list()
    }

    /// Fails with the reason if this GPU, or its driver, can't run `kernels`. Unlike opening it, that takes none of its memory.
    pub fn check_usable(kernels: &Ptx, gpu: &GpuInfo) -> Result<()> {
        gpu::check_usable(gpu.number, forced_tier()?, kernels)
    }

    /// What this device is.
    pub fn info(&self) -> &DeviceInfo {
        &self.shared.info
    }

    /// How many bytes a GPU has left. The other devices don't know.
    pub fn free_memory(&self) -> Result<Option<usize>> {
        self.gpu().map(|gpu| gpu.free_memory()).transpose()
    }

    /// Locks host memory in place, so that a GPU copies it directly. Other devices do nothing.
    ///
    /// # Safety
    ///
    /// It must be whole pages, which stay allocated until [`unpin`](Self::unpin).
    pub unsafe fn pin(&self, start: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for it.
        self.gpu().map_or(Ok(()), |gpu| unsafe { gpu.pin(start, bytes) })
    }

    /// Undoes [`pin`](Self::pin).
    pub fn unpin(&self, start: *mut u8) -> Result<()> {
        self.gpu().map_or(Ok(()), |gpu| gpu.unpin(start))
    }

    /// Waits for all work so far, and reports an error in any of it.
    pub fn synchronize(&self) -> Result<()> {
        self.queue().synchronize()
    }

    /// Runs a kernel. [`Buffer::global`](crate::Buffer::global) makes its views.
    ///
    /// # Safety
    ///
    /// Each view must be of this device's memory. That must not be freed before this call (in a
    /// [capture](Self::capture), before the graph is), though it may be right after. On a GPU the kernel
    /// must also be free of the mistakes that the simulator [reports](sim::FaultKind).
    #[track_caller]
    pub unsafe fn launch<A: Arguments>(
        &self,
        kernel: Kernel<A>,
        config: LaunchConfig,
        arguments: A,
    ) -> Result<()> {
        if self.recording.is_none() {
            // SAFETY: the caller vouches for it. Outside a closure, a fault can name the caller's line.
            return unsafe { self.queue().launch(kernel, config, arguments) };
        }
        // SAFETY: the caller vouches for it.
        self.submit(move |queue| unsafe { queue.launch(kernel, config, arguments) })
    }

    /// Runs an op now, or adds it to the graph that is being captured, which keeps all that the op owns.
    pub fn submit(
        &self,
        op: impl Fn(&mut Queue) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let Some(recording) = &self.recording else { return op(&mut self.queue()) };
        let ended = || Error::Invalid("this handle's capture has ended".into());
        lock(recording).as_mut().ok_or_else(ended)?.push(Box::new(op));
        Ok(())
    }

    /// Waits until no other thread is giving the device work, and keeps them all waiting in turn.
    ///
    /// What goes to the queue happens at once, even during a capture.
    pub fn queue(&self) -> MutexGuard<'_, Queue> {
        lock(&self.shared.queue)
    }

    /// A handle to the same stream that runs its work at once, even if this one records it.
    pub fn outside_capture(&self) -> Self {
        Self { shared: self.shared.clone(), recording: None }
    }

    /// Whether both are handles to one stream, and so can share memory.
    pub fn is(&self, other: &Self) -> bool {
        self.id() == other.id()
    }

    pub(crate) fn id(&self) -> u64 {
        self.shared.id
    }

    pub(crate) fn gpu(&self) -> Option<&SharedGpu> {
        self.shared.gpu.as_ref()
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({})", self.info().spec)
    }
}

/// A panic on another thread can leave memory half written, but nothing unsound.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
