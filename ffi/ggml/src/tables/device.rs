//! `ggml_backend_device_i`.

use std::ffi::{c_char, c_int};
use std::ptr::{self, null};

use super::{backend, caught, device_context, loaded, reported, transfer};
use crate::abi::layout::{
    AnyBufferType, BACKEND_DEVICE_TYPE_GPU, Capabilities, Device, DeviceTable, Properties, Tensor,
};

// ANCHOR: table
pub fn table() -> DeviceTable {
    DeviceTable {
        get_name: Some(name),
        get_description: Some(description),
        get_memory: Some(memory),
        get_type: Some(kind),
        get_props: Some(properties),
        init_backend: Some(backend::new),
        get_buffer_type: Some(buffer_type),
        get_host_buffer_type: Some(pinned_type),
        supports_op: Some(supports_op),
        supports_buft: Some(supports_buffer_type),
        offload_op: Some(offloads),
        event_new: Some(transfer::new_event),
        event_free: Some(transfer::free_event),
        event_synchronize: Some(transfer::synchronize_event),
        ..DeviceTable::default()
    }
}
// ANCHOR_END: table

unsafe extern "C" fn name(device: *const Device) -> *const c_char {
    // SAFETY: ggml passes our device.
    unsafe { device_context((*device).context) }.ours.name.as_ptr()
}

unsafe extern "C" fn description(device: *const Device) -> *const c_char {
    // SAFETY: ggml passes our device.
    unsafe { device_context((*device).context) }.ours.description.as_ptr()
}

unsafe extern "C" fn memory(device: *const Device, free: *mut usize, total: *mut usize) {
    // SAFETY: ggml passes our device.
    let ours = &unsafe { device_context((*device).context) }.ours;
    let measured = reported("measure its memory", || {
        ours.with_executor(|executor| executor.memory.device().free_memory())
    });
    let unused = measured.map_or(0, |bytes| bytes.unwrap_or(ours.memory_bytes));
    // SAFETY: ggml passes places for both.
    unsafe { (*free, *total) = (unused, ours.memory_bytes) };
}

/// The simulator claims to be a GPU too, so that llama.cpp gives it layers.
extern "C" fn kind(_: *const Device) -> c_int {
    BACKEND_DEVICE_TYPE_GPU
}

unsafe extern "C" fn properties(device: *const Device, properties: *mut Properties) {
    // SAFETY: ggml passes our device, and a place for the answer.
    unsafe {
        let (ours, mut memory_free, mut memory_total) =
            (&device_context((*device).context).ours, 0, 0);
        memory(device, &mut memory_free, &mut memory_total);
        properties.write(Properties {
            name: ours.name.as_ptr(),
            description: ours.description.as_ptr(),
            memory_free,
            memory_total,
            r#type: kind(device),
            // It keeps llama.cpp from counting one card twice, if its CUDA backend is there too.
            device_id: ours.pci_address.as_ref().map_or(null(), |address| address.as_ptr()),
            caps: Capabilities {
                r#async: true,
                host_buffer: true,
                buffer_from_host_ptr: false,
                events: true,
                mmap_support: true,
            },
        });
    }
}

unsafe extern "C" fn buffer_type(device: *const Device) -> *const AnyBufferType {
    // SAFETY: ggml passes our device.
    unsafe { device_context((*device).context) }.home.memory
}

unsafe extern "C" fn pinned_type(device: *const Device) -> *const AnyBufferType {
    // SAFETY: ggml passes our device.
    unsafe { device_context((*device).context) }.home.pinned
}

unsafe extern "C" fn supports_buffer_type(
    device: *const Device,
    other: *const AnyBufferType,
) -> bool {
    // SAFETY: ggml passes our device.
    ptr::eq(unsafe { buffer_type(device) }, other)
}

unsafe extern "C" fn supports_op(device: *const Device, node: *const Tensor) -> bool {
    // SAFETY: ggml passes our device, and one of its tensors.
    let (context, node) = unsafe { (device_context((*device).context), &*node) };
    caught(|| Ok(loaded().ggml.supports(node, context.home))).unwrap_or(false)
}

unsafe extern "C" fn offloads(_: *const Device, node: *const Tensor) -> bool {
    // SAFETY: ggml passes one of its tensors.
    loaded().ggml.offloads(unsafe { &*node })
}
