//! Devices: opening one, and giving it work.

pub(crate) mod gpu;
mod graph;
mod memory;
mod occupancy;
mod plan;
mod queue;
mod spec;
mod tensor_map;

use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use gpu::SharedGpu;
pub use graph::Graph;
use graph::Recording;
pub(crate) use memory::Region;
pub use occupancy::Occupancy;
pub(crate) use plan::Plan;
pub(crate) use queue::Queue;
use simt::{Arguments, Kernel, LaunchConfig, Tier, sim};
pub use spec::{DeviceInfo, DeviceSpec, GpuInfo};

pub use tensor_map::TensorMap;
pub(crate) use tensor_map::TiledMatrix;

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
    shared: Arc<Shared>,
    /// Set in the handle that [`Device::capture`] lends out.
    recording: Option<Recording>,
}

struct Shared {
    info: DeviceInfo,
    gpu: Option<SharedGpu>,
    queue: Mutex<Queue>,
    scratch: Mutex<Option<Region>>,
    counters: Mutex<Option<Region>>,
    /// On a caller's stream, scratch memory that became too small: the caller's own graphs may use it.
    outgrown: Option<Mutex<Vec<Region>>>,
    descriptors: Mutex<tensor_map::Descriptors>,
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
        Self::open_as(spec, spec::forced_tier()?)
    }

    /// Opens a device with the kernels of `tier`.
    pub fn open_with_tier(spec: DeviceSpec, tier: Tier) -> Result<Self> {
        Self::open_as(spec, Some(tier))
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
        let queue = Queue::Gpu(unsafe { gpu::open_stream(stream, spec::forced_tier()?) }?);
        Ok(Self::with_queue(queue, None, Some(Mutex::default())))
    }

    /// A number that tells the calling thread's CUDA context from all others, and so which of the
    /// devices from [`on_stream`](Self::on_stream) a stream belongs to.
    #[doc(hidden)]
    pub fn current_context() -> Result<u64> {
        gpu::current_context()
    }

    fn open_as(spec: DeviceSpec, tier: Option<Tier>) -> Result<Self> {
        let simulator = || Queue::Sim(sim::Stream::new(tier.unwrap_or(Tier::Sm90a)));
        let (queue, fallback_reason) = match spec {
            DeviceSpec::Gpu(number) => (Queue::Gpu(gpu::open(number, tier)?), None),
            DeviceSpec::Sim => (simulator(), None),
            DeviceSpec::Cpu => (Queue::Cpu, None),
            DeviceSpec::Auto => match gpu::open(0, tier) {
                Ok(gpu) => (Queue::Gpu(gpu), None),
                Err(reason) => (simulator(), Some(reason.to_string())),
            },
        };
        Ok(Self::with_queue(queue, fallback_reason, None))
    }

    fn with_queue(
        queue: Queue,
        fallback_reason: Option<String>,
        outgrown: Option<Mutex<Vec<Region>>>,
    ) -> Self {
        let (spec, tier, gpu) = match &queue {
            Queue::Gpu(gpu) => {
                (DeviceSpec::Gpu(gpu.info().number), Some(gpu.tier()), Some(gpu.clone()))
            }
            Queue::Sim(stream) => (DeviceSpec::Sim, Some(stream.tier()), None),
            Queue::Cpu => (DeviceSpec::Cpu, None, None),
        };
        let info = DeviceInfo {
            spec,
            tier,
            gpu: gpu.as_ref().map(|gpu| gpu.info().clone()),
            fallback_reason,
        };
        let shared = Shared {
            info,
            gpu,
            queue: Mutex::new(queue),
            scratch: Mutex::new(None),
            counters: Mutex::new(None),
            outgrown,
            descriptors: Mutex::default(),
        };
        Self { shared: Arc::new(shared), recording: None }
    }

    /// The GPUs of this machine, or why none can be found.
    pub fn gpus() -> Result<Vec<GpuInfo>> {
        gpu::list()
    }

    /// What this device is.
    pub fn info(&self) -> &DeviceInfo {
        &self.shared.info
    }

    /// How many bytes a GPU has left. The other devices don't know.
    pub fn free_memory(&self) -> Result<Option<usize>> {
        self.shared.gpu.as_ref().map(|gpu| gpu.free_memory()).transpose()
    }

    /// Locks host memory in place, so that a GPU copies it directly. Other devices do nothing.
    ///
    /// # Safety
    ///
    /// It must be whole pages, which stay allocated until [`unpin`](Self::unpin).
    #[doc(hidden)]
    pub unsafe fn pin(&self, start: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for it.
        self.shared.gpu.as_ref().map_or(Ok(()), |gpu| unsafe { gpu.pin(start, bytes) })
    }

    /// Undoes [`pin`](Self::pin).
    #[doc(hidden)]
    pub fn unpin(&self, start: *mut u8) -> Result<()> {
        self.shared.gpu.as_ref().map_or(Ok(()), |gpu| gpu.unpin(start))
    }

    /// Waits for all work so far, and reports an error in any of it.
    pub fn synchronize(&self) -> Result<()> {
        self.queue().synchronize()
    }

    /// Runs a kernel of your own. [`Tensor::global`](crate::Tensor::global) makes its views.
    ///
    /// # Safety
    ///
    /// Each view must be of a tensor of this device that lives as long as the launch can run (in a
    /// [capture](Self::capture), as long as the graph). On a GPU the kernel must also be free of the
    /// mistakes that the simulator [reports](sim::FaultKind).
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

    /// Runs an op now, or adds it to the graph that is being captured.
    pub(crate) fn submit(
        &self,
        op: impl Fn(&mut Queue) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let Some(recording) = &self.recording else { return op(&mut self.queue()) };
        let mut ops = lock(recording);
        ops.as_mut()
            .ok_or_else(|| Error::Invalid("this handle's capture has ended".into()))?
            .push(Box::new(op));
        Ok(())
    }

    pub(crate) fn queue(&self) -> MutexGuard<'_, Queue> {
        lock(&self.shared.queue)
    }

    pub(crate) fn allocate(&self, bytes: usize) -> Result<Region> {
        Region::allocate(self.info().spec, self.shared.gpu.as_ref(), bytes)
    }

    /// Memory for what one op passes between its kernels. All ops share it, since they never run
    /// together, and it is allocated only when it has to grow.
    fn scratch(&self, bytes: usize) -> Result<Region> {
        self.at_least(bytes, &self.shared.scratch)
    }

    /// Zeros for [`simt::grid::is_last_to_arrive`]. All ops share them, since each leaves zeros behind.
    fn counters(&self, count: usize) -> Result<Region> {
        let bytes = count.saturating_mul(size_of::<u32>());
        Ok(self.at_least(bytes, &self.shared.counters)?.part(0, bytes))
    }

    /// The region that is `kept`, or a new one in its place if it is too small.
    fn at_least(&self, bytes: usize, kept: &Mutex<Option<Region>>) -> Result<Region> {
        let mut kept = lock(kept);
        let region = match (kept.take(), &self.shared.outgrown) {
            (Some(region), _) if region.len() >= bytes => region,
            (Some(small), Some(outgrown)) => {
                // Doubling keeps all the old ones together smaller than the newest.
                let bytes = bytes.max(2 * small.len());
                lock(outgrown).push(small);
                self.allocate(bytes)?
            }
            (small, _) => {
                drop(small);
                self.allocate(bytes)?
            }
        };
        Ok(kept.insert(region).clone())
    }

    /// A handle that runs ops at once, for a tensor to keep.
    pub(crate) fn owner(&self) -> Self {
        Self { shared: self.shared.clone(), recording: None }
    }

    /// Fails unless `owner`, the device of the argument called `what`, is this one.
    pub(crate) fn check_owns(&self, what: &str, owner: &Self) -> Result<()> {
        ensure!(
            Arc::ptr_eq(&self.shared, &owner.shared),
            Invalid,
            "{what} was made by another Device"
        );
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
        write!(f, "Device({})", self.info().spec)
    }
}

/// A panic on another thread can leave a tensor half written, but nothing unsound.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
