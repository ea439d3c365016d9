//! The context and the stream that work goes to: the library's own, or a caller's.

use std::ptr::null_mut;

use cust::context::{Context, ContextHandle};
use cust::device::Device;
use cust::stream::{Stream, StreamFlags};

use super::Call;
use super::driver::{self, Handle};
use crate::Result;
use crate::error::ensure;

pub struct Target {
    context: Handle,
    stream: Handle,
    /// In this order, since a stream needs its context when it is dropped.
    _owned: Option<(Stream, Context)>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Target {}
// SAFETY: as for `Send`.
unsafe impl Sync for Target {}

impl Target {
    /// A new stream in the primary context of a GPU.
    pub fn new(number: u32) -> Result<Self> {
        let context = Device::get_device(number).and_then(Context::new).to("open the GPU")?;
        let stream = Stream::new(StreamFlags::DEFAULT, None).to("create a stream")?;
        let handles = (context.get_inner().cast(), stream.as_inner().cast());
        Ok(Self { context: handles.0, stream: handles.1, _owned: Some((stream, context)) })
    }

    /// `stream` in the current context, with the number of its GPU.
    ///
    /// # Safety
    ///
    /// The stream must be of that context, or null. Both must outlive the result.
    pub unsafe fn borrowed(stream: Handle) -> Result<(Self, u32)> {
        let (context, mut number) = (current()?, 0);
        // SAFETY: it only writes the number.
        unsafe { driver::cuCtxGetDevice(&mut number) }.to("find the context's GPU")?;
        Ok((Self { context, stream, _owned: None }, number.cast_unsigned()))
    }

    /// Makes the context the calling thread's, as each call to the driver needs, and returns the stream.
    pub fn enter(&self) -> Result<Handle> {
        // SAFETY: the context is live.
        unsafe { driver::cuCtxSetCurrent(self.context) }.to("select the GPU")?;
        Ok(self.stream)
    }
}

fn current() -> Result<Handle> {
    driver::LIBRARY.as_ref().map_err(|reason| crate::Error::NoGpu(reason.clone()))?;
    let mut context = null_mut();
    // SAFETY: it only writes the handle. If CUDA has not been started, that stays null.
    _ = unsafe { driver::cuCtxGetCurrent(&mut context) };
    ensure!(
        !context.is_null(),
        Invalid,
        "this thread has no current CUDA context; call cudaSetDevice or cuCtxSetCurrent first"
    );
    Ok(context)
}

pub fn current_context() -> Result<u64> {
    let context = current()?;
    // A new context may get a destroyed one's handle, but never its id. Drivers before CUDA 12 have none.
    let mut id = context.addr() as u64;
    // SAFETY: the context is live, and it only writes the id.
    _ = unsafe { driver::cuCtxGetId(context, &mut id) };
    Ok(id)
}
