//! CUDA graphs, made by capturing a stream.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Call;
use super::driver::{self, Owned};
use super::stream::CudaStream;
use crate::Result;
use crate::device::gpu::Enqueue;

/// A stream that waits for no other, so that capturing it disturbs nothing else in the process.
const NON_BLOCKING: u32 = 1;
/// Lets every thread go on allocating and loading kernels during the capture.
const RELAXED: u32 = 2;

pub struct CudaGraph {
    executable: Owned,
    gpu: Arc<CudaStream>,
}

// SAFETY: the driver's handles may be used from any thread, and the device's lock orders the launches.
unsafe impl Send for CudaGraph {}
// SAFETY: as for `Send`.
unsafe impl Sync for CudaGraph {}

impl CudaGraph {
    pub fn capture(gpu: Arc<CudaStream>, enqueue: Enqueue<'_>) -> Result<Self> {
        const ACTION: &str = "capture a graph";
        gpu.enter()?;
        let mut stream = Owned::empty(driver::cuStreamDestroy_v2);
        let mut graph = Owned::empty(driver::cuGraphDestroy);
        let mut executable = Owned::empty(driver::cuGraphExecDestroy);
        // SAFETY: each call gets handles that the ones before it have made.
        unsafe {
            driver::cuStreamCreateWithPriority(&mut stream.0, NON_BLOCKING, 0).to(ACTION)?;
            driver::cuStreamBeginCapture_v2(stream.0, RELAXED).to(ACTION)?;
            gpu.capturing.store(stream.0, Ordering::Relaxed);
            let enqueued = enqueue();
            gpu.capturing.store(null_mut(), Ordering::Relaxed);
            enqueued.and(driver::cuStreamEndCapture(stream.0, &mut graph.0).to(ACTION))?;
            driver::cuGraphInstantiateWithFlags(&mut executable.0, graph.0, 0).to(ACTION)?;
        }
        Ok(Self { executable, gpu })
    }

    pub fn launch(&self) -> Result<()> {
        // SAFETY: the graph's owner keeps the memory of its launches alive.
        unsafe { driver::cuGraphLaunch(self.executable.0, self.gpu.enter()?) }.to("launch a graph")
    }
}
