//! CUDA's events.

use std::sync::Arc;

use super::Call;
use super::driver::{self, Handle, Owned};
use super::stream::CudaStream;
use crate::Result;
use crate::gpu::Marker;

pub struct CudaEvent {
    handle: Owned,
    // Last, since the event must go before its context does.
    stream: Arc<CudaStream>,
}

// SAFETY: the driver lets any thread use an event.
unsafe impl Send for CudaEvent {}
// SAFETY: as for `Send`.
unsafe impl Sync for CudaEvent {}

impl CudaEvent {
    pub fn record(stream: Arc<CudaStream>) -> Result<Self> {
        const ACTION: &str = "record an event";
        const WITHOUT_TIMING: u32 = 2;
        let raw_stream = stream.enter()?.as_inner().cast();
        // SAFETY: the driver fills the handle with an event of the current context, which is the stream's.
        unsafe {
            let mut handle = Owned::empty(|event| driver::cuEventDestroy_v2(event));
            driver::cuEventCreate(&mut handle.0, WITHOUT_TIMING).to(ACTION)?;
            driver::cuEventRecord(handle.0, raw_stream).to(ACTION)?;
            Ok(Self { handle, stream })
        }
    }
}

impl Marker for CudaEvent {
    fn handle(&self) -> Handle {
        self.handle.0
    }

    fn synchronize(&self) -> Result<()> {
        self.stream.enter()?;
        // SAFETY: the event is live.
        unsafe { driver::cuEventSynchronize(self.handle.0) }.to("wait for an event")
    }
}
