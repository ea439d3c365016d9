//! What every call shares: finding the device of its stream, and reporting how it went.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CString, c_char};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, ThreadId};

use host::{Device, DeviceSpec, Result};

use crate::types::{Caller, Status, Stream};

/// A device keeps its kernels and its scratch memory, so each stream has one that lasts.
static DEVICES: LazyLock<Mutex<HashMap<Key, Device>>> = LazyLock::new(Mutex::default);

#[derive(PartialEq, Eq, Hash)]
enum Key {
    /// `sim` and `cpu` work on the host's memory, and have no use for a stream.
    Host,
    Gpu {
        context: u64,
        stream: usize,
        thread: Option<ThreadId>,
    },
}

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
        let key = key(stream)?;
        let mut devices = devices();
        let device = match devices.get(&key) {
            Some(device) => device.clone(),
            None => {
                // SAFETY: the caller vouches for the stream, and releases it before destroying it.
                let open = || unsafe { Device::on_stream(stream.0) };
                let device = host_device()?.map_or_else(open, Device::open)?;
                devices.entry(key).or_insert(device).clone()
            }
        };
        drop(devices);
        // SAFETY: the caller vouches for it.
        work(unsafe { Caller::new(&device) })?;
        // The caller has no other way to wait for the simulator.
        if device.info().gpu.is_none() { device.synchronize() } else { Ok(()) }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn qgemm_last_error() -> *const c_char {
    LAST_ERROR.try_with(|text| text.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn qgemm_release(stream: Stream) -> Status {
    status_of(|| {
        let device = devices().remove(&key(stream)?);
        device.map_or(Ok(()), |device| device.synchronize())
    })
}

fn devices() -> MutexGuard<'static, HashMap<Key, Device>> {
    DEVICES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn key(Stream(stream): Stream) -> Result<Key> {
    /// `cudaStreamPerThread` is another stream on each thread.
    const PER_THREAD: usize = 2;
    if host_device()?.is_some() {
        return Ok(Key::Host);
    }
    let thread = (stream.addr() == PER_THREAD).then(|| thread::current().id());
    Ok(Key::Gpu {
        context: host::launch::Device::current_context().map_err(host::Error::from)?,
        stream: stream.addr(),
        thread,
    })
}

/// What `QGEMM_DEVICE` asks for instead of a GPU. Nothing else may choose it: it changes what pointers mean.
pub(crate) static HOST_DEVICE: OnceLock<Option<DeviceSpec>> = OnceLock::new();

fn host_device() -> Result<Option<DeviceSpec>> {
    if let Some(&known) = HOST_DEVICE.get() {
        return Ok(known);
    }
    let spec = DeviceSpec::from_env()?;
    Ok(*HOST_DEVICE
        .get_or_init(|| matches!(spec, DeviceSpec::Sim | DeviceSpec::Cpu).then_some(spec)))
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
