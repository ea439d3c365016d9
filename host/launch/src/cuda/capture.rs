//! CUDA graphs, made by capturing a stream, which `cust` can't do.

use std::ptr::null_mut;
use std::sync::Arc;

use super::Call;
use super::context::stream_from_raw;
use super::driver::{self, Owned};
use super::stream::CudaStream;
use crate::Result;
use crate::device::lock;
use crate::gpu::Enqueue;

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
        let mut stream = null_mut();
        let mut graph = Owned::empty(driver::cuGraphDestroy);
        let mut executable = Owned::empty(driver::cuGraphExecDestroy);
        // SAFETY: each call gets handles that the ones before it have made.
        unsafe {
            driver::cuStreamCreate(&mut stream, NON_BLOCKING).to(ACTION)?;
            let owned = stream_from_raw(stream);
            driver::cuStreamBeginCapture_v2(stream, RELAXED).to(ACTION)?;
            *lock(&gpu.capturing) = Some(owned);
            let enqueued = enqueue();
            let _owned = lock(&gpu.capturing).take();
            enqueued.and(driver::cuStreamEndCapture(stream, &mut graph.0).to(ACTION))?;
            driver::cuGraphInstantiateWithFlags(&mut executable.0, graph.0, 0).to(ACTION)?;
        }
        Ok(Self { executable, gpu })
    }

    pub fn launch(&self) -> Result<()> {
        let stream = self.gpu.enter()?.as_inner().cast();
        // SAFETY: the graph's owner keeps the memory of its launches alive.
        unsafe { driver::cuGraphLaunch(self.executable.0, stream) }.to("launch a graph")
    }
}
