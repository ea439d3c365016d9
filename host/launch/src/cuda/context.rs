//! The context and the stream that work goes to: the device's own, or a caller's.

use std::mem::{self, ManuallyDrop};

use cust::context::legacy::{CurrentContext, UnownedContext};
use cust::context::{Context, ContextHandle};
use cust::device::Device;
use cust::stream::{Stream, StreamFlags};

use super::Call;
use super::driver::{self, Handle};
use crate::{Error, Result};

pub struct Target {
    context: UnownedContext,
    stream: ManuallyDrop<Stream>,
    /// Absent if both are a caller's.
    owned: Option<Context>,
}

impl Target {
    /// A new stream in the primary context of a GPU.
    pub fn new(number: u32) -> Result<Self> {
        let owned = Device::get_device(number).and_then(Context::new).to("open the GPU")?;
        let context = current()?;
        let stream = Stream::new(StreamFlags::DEFAULT, None).to("create a stream")?;
        Ok(Self { context, stream: ManuallyDrop::new(stream), owned: Some(owned) })
    }

    /// `stream` in the current context, with the number of its GPU.
    ///
    /// # Safety
    ///
    /// The stream must be of that context, or null. Both must outlive the result.
    pub unsafe fn borrowed(stream: Handle) -> Result<(Self, u32)> {
        let context = current()?;
        let device = CurrentContext::get_device().to("find the context's GPU")?;
        // SAFETY: the caller vouches for it, and it is never dropped.
        let stream = ManuallyDrop::new(unsafe { stream_from_raw(stream) });
        Ok((Self { context, stream, owned: None }, device.as_raw().cast_unsigned()))
    }

    /// Makes the context the calling thread's, as each call to the driver needs, and returns the stream.
    pub fn enter(&self) -> Result<&Stream> {
        CurrentContext::set_current(&self.context).to("select the GPU")?;
        Ok(&self.stream)
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        if self.owned.is_some() {
            // SAFETY: the stream is ours, and nothing uses it after this. Its context goes next.
            unsafe { ManuallyDrop::drop(&mut self.stream) };
        }
    }
}

/// `cust` has no way to take a stream that it didn't create. Dropping the result destroys the stream.
///
/// # Safety
///
/// The handle must be a live `CUstream`, or null.
pub unsafe fn stream_from_raw(handle: Handle) -> Stream {
    // SAFETY: in the pinned release, the handle is the only field of a `Stream`.
    unsafe { mem::transmute::<Handle, Stream>(handle) }
}

fn current() -> Result<UnownedContext> {
    driver::LIBRARY.as_ref().map_err(|reason| Error::NoGpu(reason.clone()))?;
    // If CUDA has not been started, asking fails.
    let context = CurrentContext::get_current().ok();
    let advice =
        "this thread has no current CUDA context; call cudaSetDevice or cuCtxSetCurrent first";
    context.filter(|context| !context.get_inner().is_null()).ok_or(Error::Invalid(advice.into()))
}

pub fn current_context() -> Result<u64> {
    let context = current()?.get_inner();
    // A new context may get a destroyed one's handle, but never its id. Drivers before CUDA 12 have none.
    let mut id = context.addr() as u64;
    // SAFETY: the context is live, and it only writes the id.
    _ = unsafe { driver::cuCtxGetId(context.cast(), &mut id) };
    Ok(id)
}
