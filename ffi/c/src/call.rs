//! What every call shares: finding the device of its stream, and reporting how it went.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{self, AssertUnwindSafe};

use host::Result;

use crate::caller::Caller;
use crate::process::Process;
use crate::types::{Status, Stream};

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs `work` on the device of `stream`.
///
/// # Safety
///
/// The stream must be of the current context, and `work` meet the conditions of [`Caller::new`].
pub unsafe fn on(stream: Stream, work: impl FnOnce(Caller<'_>) -> Result<()>) -> Status {
    status_of(|| {
        let process = Process::current()?;
        // SAFETY: the caller vouches for the stream, and releases it before destroying it.
        let (device, _turn) = (unsafe { process.device(stream) }?, process.turn_on_host());
        // SAFETY: the caller vouches for it.
        work(unsafe { Caller::new(&device) })?;
        // The caller has no other way to wait for the simulator.
        if device.info().gpu.is_none() { device.synchronize() } else { Ok(()) }
    })
}

/// Why this thread's latest failed call failed. The text lasts until its next failure.
#[unsafe(no_mangle)]
pub extern "C" fn qgemm_last_error() -> *const c_char {
    LAST_ERROR.try_with(|text| text.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Waits for a stream, and reports what only the GPU could find in the calls and graphs since the last wait:
/// QGEMM_STATUS_INVALID for an index outside its table.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_synchronize(stream: Stream) -> Status {
    // SAFETY: the header makes the caller vouch for the stream.
    unsafe { on(stream, |device| device.synchronize()) }
}

/// As qgemm_synchronize, and frees the kernels and the scratch memory that are kept for the stream. Call it before
/// you destroy the stream or its context, and after the last launch of any graph that you captured from it.
#[unsafe(no_mangle)]
pub extern "C" fn qgemm_release(stream: Stream) -> Status {
    status_of(|| {
        let process = Process::current()?;
        let _turn = process.turn_on_host();
        process.release(stream)?.map_or(Ok(()), |device| device.synchronize())
    })
}

fn status_of(work: impl FnOnce() -> Result<()>) -> Status {
    let (status, text) = match panic::catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => return Status::OK,
        Ok(Err(error)) => (Status::of(&error), error.to_string()),
        Err(_) => (Status::INTERNAL, "qgemm panicked, which is a bug".into()),
    };
    _ = LAST_ERROR.try_with(|last| last.replace(CString::new(text).unwrap_or_default()));
    status
}
