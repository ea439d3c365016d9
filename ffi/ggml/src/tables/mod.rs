//! The functions that ggml calls, and the objects that it finds them in.
//!
//! Each is `unsafe` for one reason: ggml must pass it live objects of its own, or ones that were made here.

mod backend;
mod buffer;
mod device;
mod pinned;
mod transfer;

use std::ffi::{c_char, c_int};
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, null};
use std::sync::OnceLock;

use qgemm::{Error, Result};

use crate::abi::graph::Repack;
use crate::abi::layout::{AnyBufferType, Device, Registry, RegistryTable};
use crate::abi::library::Ggml;
use crate::abi::placement::Home;
use crate::device::{BackendDevice, c_string, repack_from_env};

/// All that ggml may point to, which lives as long as the process.
struct Loaded {
    ggml: Ggml,
    repack: Repack,
    registry: &'static Registry,
    devices: Vec<&'static DeviceContext>,
}

// SAFETY: nothing writes to the objects once they are made, but for what is behind a lock.
unsafe impl Send for Loaded {}
// SAFETY: as for `Send`.
unsafe impl Sync for Loaded {}

/// A device and its backends have this as their context.
struct DeviceContext {
    device: Device,
    home: Home,
    ours: BackendDevice,
}

static LOADED: OnceLock<Option<Loaded>> = OnceLock::new();

/// What ggml's loader calls. If the backend can't work here, it prints why and returns null.
#[unsafe(no_mangle)]
extern "C" fn ggml_backend_init() -> *const Registry {
    let loaded = LOADED.get_or_init(|| reported("start", load).ok());
    loaded.as_ref().map_or(null(), |loaded| loaded.registry)
}

fn load() -> Result<Loaded> {
    let (ggml, repack) = (Ggml::find().map_err(Error::Unsupported)?, repack_from_env()?);
    let iface = RegistryTable {
        get_name: Some(name),
        get_device_count: Some(device_count),
        get_device: Some(device_at),
        ..RegistryTable::default()
    };
    let registry =
        &*Box::leak(Box::new(Registry { api_version: ggml.api as c_int, iface, context: null() }));
    let api = ggml.api;
    let register = |ours| {
        let place = Box::leak(Box::<DeviceContext>::new_uninit()).as_mut_ptr();
        // SAFETY: the place is for one of these, and is never freed. Its parts point to it and to each other.
        unsafe {
            let (device, context) = (&raw const (*place).device, place.cast_const().cast());
            place.write(DeviceContext {
                device: Device { iface: device::table(), reg: registry, context },
                home: Home {
                    api,
                    memory: api.buffer_type::<buffer::DeviceMemory>(device),
                    pinned: api.buffer_type::<pinned::PinnedMemory>(device),
                },
                ours,
            });
            &*place
        }
    };
    Ok(Loaded {
        ggml,
        repack,
        registry,
        devices: BackendDevice::all()?.into_iter().map(register).collect(),
    })
}

fn loaded() -> &'static Loaded {
    LOADED.get().and_then(Option::as_ref).expect("ggml has these functions only from the registry")
}

/// # Safety
///
/// `context` must be that of an object which was made here.
unsafe fn device_context(context: *const std::ffi::c_void) -> &'static DeviceContext {
    // SAFETY: the caller vouches for it.
    unsafe { &*context.cast() }
}

/// # Safety
///
/// `buffer_type` must be one that was made here.
unsafe fn device_of(buffer_type: *const AnyBufferType) -> &'static BackendDevice {
    // SAFETY: the caller vouches for it.
    unsafe { &device_context((*loaded().ggml.api.device_of(buffer_type)).context).ours }
}

extern "C" fn name(_: *const Registry) -> *const c_char {
    c"QGEMM".as_ptr()
}

extern "C" fn device_count(_: *const Registry) -> usize {
    loaded().devices.len()
}

extern "C" fn device_at(_: *const Registry, index: usize) -> *const Device {
    loaded().devices.get(index).map_or(null(), |context| ptr::from_ref(&context.device))
}

/// Runs `work`, and makes an error of a panic, which must not reach ggml.
fn caught<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let panicked = |_| Err(Error::Invalid("it panicked, which is a bug in qgemm".into()));
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked)
}

/// For a call that can fail. The reason goes to stderr, since llama.cpp's tools may silence ggml's log.
fn reported<T>(action: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    use std::io::Write;
    caught(work)
        .inspect_err(|error| _ = writeln!(std::io::stderr(), "qgemm: can't {action}: {error}"))
}

/// For a call that has no way to fail, where going on would give wrong results. Like ggml's own backends,
/// it ends the process through `ggml_abort`.
fn required(action: &str, work: impl FnOnce() -> Result<()>) {
    if let Err(error) = caught(work) {
        let message = c_string(&format!("can't {action}: {error}"));
        // SAFETY: the format takes one C string.
        unsafe { (loaded().ggml.abort)(c"qgemm".as_ptr(), 0, c"%s".as_ptr(), message.as_ptr()) };
    }
}
