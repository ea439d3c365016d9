//! The devices that this process has opened.
//!
//! A forked child has a copy of its parent's, but none of the threads that may hold their locks. So it
//! leaves those untouched, and opens its own.

use std::collections::HashMap;
use std::process;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use host::{Device, DeviceSpec, Error, Result, launch};

use crate::types::Stream;

/// Null, or one that is never freed.
static CURRENT: AtomicPtr<Process> = AtomicPtr::new(std::ptr::null_mut());

pub struct Process {
    id: u32,
    /// What `QGEMM_DEVICE` asks for instead of a GPU. Nothing else may choose it: it changes what pointers mean.
    host_device: Option<DeviceSpec>,
    /// Whether the process that it was forked from had turned to CUDA, which a child can't use again.
    inherits_cuda: bool,
    has_cuda: AtomicBool,
    /// A device keeps its kernels and its scratch memory, so each stream has one that lasts.
    devices: Mutex<HashMap<Key, Device>>,
    turn_on_host: Mutex<()>,
}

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

impl Process {
    pub fn current() -> Result<&'static Self> {
        Self::current_or(|| Ok(DeviceSpec::from_env()?))
    }

    /// `spec` is asked only by a process's first call.
    pub fn current_or(spec: impl Fn() -> Result<DeviceSpec>) -> Result<&'static Self> {
        loop {
            let seen = CURRENT.load(Ordering::Acquire);
            // SAFETY: it is null, or is never freed.
            let inherits_cuda = match unsafe { seen.as_ref() } {
                Some(ours) if ours.id == process::id() => return Ok(ours),
                parents => parents.is_some_and(|parents| parents.has_cuda.load(Ordering::Relaxed)),
            };
            let ours = Box::leak(Box::new(Self {
                id: process::id(),
                host_device: Some(spec()?)
                    .filter(|spec| matches!(spec, DeviceSpec::Sim | DeviceSpec::Cpu)),
                inherits_cuda,
                has_cuda: inherits_cuda.into(),
                devices: Mutex::default(),
                turn_on_host: Mutex::default(),
            }));
            // If another thread was first, its own is taken. A lock here could be inherited held.
            _ = CURRENT.compare_exchange(seen, ours, Ordering::Release, Ordering::Relaxed);
        }
    }

    /// The device of `stream`, which is opened on first use.
    ///
    /// # Safety
    ///
    /// The stream must be of the current context, and be [released](Self::release) before it is destroyed.
    pub unsafe fn device(&self, stream: Stream) -> Result<Device> {
        let (key, mut devices) = (self.key(stream)?, self.devices());
        if let Some(device) = devices.get(&key) {
            return Ok(device.clone());
        }
        // SAFETY: the caller vouches for it.
        let on_stream = || unsafe { Device::on_stream(stream.0.cast()) };
        let device = self.host_device.map_or_else(on_stream, Device::open)?;
        Ok(devices.entry(key).or_insert(device).clone())
    }

    /// Gives up the device of `stream`, if it has one.
    pub fn release(&self, stream: Stream) -> Result<Option<Device>> {
        let key = self.key(stream)?;
        Ok(self.devices().remove(&key))
    }

    /// On `sim` and `cpu` a call holds this until it is done, so that no other thread's reports its errors.
    pub fn turn_on_host(&self) -> Option<MutexGuard<'_, ()>> {
        self.host_device.map(|_| self.turn_on_host.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn devices(&self) -> MutexGuard<'_, HashMap<Key, Device>> {
        self.devices.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn key(&self, Stream(stream): Stream) -> Result<Key> {
        /// `cudaStreamPerThread` is another stream on each thread.
        const PER_THREAD: usize = 2;
        if self.host_device.is_some() {
            return Ok(Key::Host);
        }
        if self.inherits_cuda {
            return Err(Error::NoGpu(
                "this process was forked from one that had used CUDA, which doesn't work after a fork; \
                 fork before the first call, or start a new program"
                    .into(),
            ));
        }
        self.has_cuda.store(true, Ordering::Relaxed);
        let thread = (stream.addr() == PER_THREAD).then(|| thread::current().id());
        Ok(Key::Gpu { context: launch::Device::current_context()?, stream: stream.addr(), thread })
    }
}
