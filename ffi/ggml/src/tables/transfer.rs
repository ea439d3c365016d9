//! The slots with which llama.cpp keeps several GPUs busy: events, and copies that the host doesn't wait for.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{ptr, slice};

use qgemm::Result;
use qgemm::launch::Event as Mark;

use super::backend::GUID;
use super::{DeviceContext, device_context, loaded, required};
use crate::abi::layout::{Backend, Device, Event, Tensor};
use crate::memory::Memory;

/// ggml records one event again and again, so its context holds the latest mark.
type Latest = Mutex<Mark>;

pub extern "C" fn new_event(device: *const Device) -> *mut Event {
    let context = Box::into_raw(Box::<Latest>::default()).cast();
    Box::into_raw(Box::new(Event { device, context }))
}

pub unsafe extern "C" fn free_event(_: *const Device, event: *mut Event) {
    // SAFETY: both came from `new_event`, and ggml is done with them.
    drop(unsafe { Box::from_raw(Box::from_raw(event).context.cast::<Latest>()) });
}

/// # Safety
///
/// The event must come from `new_event`, and outlive the result.
unsafe fn latest<'a>(event: *const Event) -> MutexGuard<'a, Mark> {
    // SAFETY: the caller vouches for it.
    unsafe { &*(*event).context.cast::<Latest>() }.lock().unwrap_or_else(PoisonError::into_inner)
}

pub unsafe extern "C" fn synchronize_event(_: *const Device, event: *const Event) {
    // SAFETY: ggml passes our event.
    required("wait for an event", || Ok(unsafe { latest(event) }.synchronize()?));
}

pub unsafe extern "C" fn record_event(backend: *const Backend, event: *const Event) {
    // SAFETY: ggml passes our backend, and our event.
    unsafe {
        on_memory(backend, "record an event", |memory| {
            *latest(event) = memory.device().as_ref().mark()?;
            Ok(())
        });
    }
}

pub unsafe extern "C" fn wait_for_event(backend: *const Backend, event: *const Event) {
    // SAFETY: ggml passes our backend, and an event of any device, which is ours if the registry is.
    unsafe {
        let device = &*(*event).device;
        if ptr::eq(device.reg, loaded().registry) {
            on_memory(backend, "wait for an event", |memory| {
                Ok(memory.device().as_ref().wait_for(&latest(event))?)
            });
        } else if let Some(synchronize) = device.iface.event_synchronize {
            synchronize(device, event);
        }
    }
}

pub unsafe extern "C" fn start_write(
    backend: *const Backend,
    tensor: *const Tensor,
    data: *const c_void,
    offset: usize,
    count: usize,
) {
    if count > 0 {
        // SAFETY: ggml passes our backend, a tensor of its device, and bytes that stay as they are until it has waited.
        unsafe {
            let (address, bytes) =
                ((*tensor).data.addr() + offset, slice::from_raw_parts(data.cast(), count));
            on_memory(backend, "write a tensor", |memory| {
                match memory.plain(address..address + count)? {
                    Some(mut target) => target.start_write(bytes),
                    None => memory.write(address, bytes, None),
                }
            });
        }
    }
}

pub unsafe extern "C" fn start_read(
    backend: *const Backend,
    tensor: *const Tensor,
    data: *mut c_void,
    offset: usize,
    count: usize,
) {
    if count > 0 {
        // SAFETY: ggml passes our backend, a tensor of its device, and room that it leaves alone until it has waited.
        unsafe {
            let (address, bytes) =
                ((*tensor).data.addr() + offset, slice::from_raw_parts_mut(data.cast(), count));
            on_memory(backend, "read a tensor", |memory| {
                match memory.plain(address..address + count)? {
                    Some(source) => source.start_read(bytes),
                    None => memory.read(address, bytes),
                }
            });
        }
    }
}

/// False has ggml copy by way of the host.
pub unsafe extern "C" fn start_copy(
    source_backend: *const Backend,
    target_backend: *const Backend,
    source: *const Tensor,
    target: *const Tensor,
) -> bool {
    // SAFETY: ggml passes two of its backends, and a tensor for each.
    let sides = unsafe { [side(source_backend, &*source), side(target_backend, &*target)] };
    let [Some((source, from)), Some((target, to))] = sides else { return false };
    let mut is_started = false;
    required("copy a tensor", || {
        // One lock is given up before the next is taken, so copies in both directions can't block each other.
        let from = source.ours.with_executor(|executor| executor.memory.plain(from))?;
        target.ours.with_executor(|executor| {
            let (Some(from), Some(mut to)) = (from, executor.memory.plain(to)?) else {
                return Ok(());
            };
            is_started = true;
            to.copy_bytes_from(&from)
        })
    });
    is_started
}

/// The device and the addresses of `tensor`, if `backend` is ours and has it in its own memory.
unsafe fn side(
    backend: *const Backend,
    tensor: &Tensor,
) -> Option<(&'static DeviceContext, Range<usize>)> {
    // SAFETY: ggml passes one of its backends, and the GUID shows that the context is ours.
    let context =
        unsafe { ptr::eq((*backend).guid, &GUID).then(|| device_context((*backend).context))? };
    Some((context, loaded().ggml.bytes_in(tensor, context.home)?))
}

/// Lends the memory of the backend's device to `work`, which must succeed.
unsafe fn on_memory(
    backend: *const Backend,
    action: &str,
    work: impl FnOnce(&mut Memory) -> Result<()>,
) {
    // SAFETY: ggml passes our backend.
    let ours = &unsafe { device_context((*backend).context) }.ours;
    required(action, || ours.with_executor(|executor| work(&mut executor.memory)));
}
