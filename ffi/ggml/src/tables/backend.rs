//! `ggml_backend_i`. All the backends of a device share its one stream.

use std::ffi::{c_char, c_int};
use std::ptr::null_mut;

use qgemm::Error;
use qgemm::simt::sim::FaultKind;

use super::{Loaded, device_context, loaded, reported, required, transfer};
use crate::abi::layout::{Backend, BackendTable, Device, Graph};
use crate::abi::layout::{STATUS_ALLOC_FAILED, STATUS_FAILED, STATUS_SUCCESS};

pub static GUID: [u8; 16] = 0x6f1d_93c4_a7e2_4b58_9c30_d51e_82fa_47b6_u128.to_be_bytes();

pub unsafe extern "C" fn new(device: *const Device, _parameters: *const c_char) -> *mut Backend {
    let iface = BackendTable {
        get_name: Some(name),
        free: Some(free),
        set_tensor_async: Some(transfer::start_write),
        get_tensor_async: Some(transfer::start_read),
        cpy_tensor_async: Some(transfer::start_copy),
        synchronize: Some(synchronize),
        graph_compute: Some(compute),
        event_record: Some(transfer::record_event),
        event_wait: Some(transfer::wait_for_event),
        ..BackendTable::default()
    };
    // SAFETY: ggml passes our device.
    let (context, ours) = unsafe { ((*device).context, &device_context((*device).context).ours) };
    let opened = reported("open the device", || ours.with_executor(|_| Ok(())));
    opened.map_or(null_mut(), |()| {
        Box::into_raw(Box::new(Backend { guid: &GUID, iface, device, context }))
    })
}

unsafe extern "C" fn free(backend: *mut Backend) {
    // SAFETY: it came from `new`, and ggml is done with it.
    drop(unsafe { Box::from_raw(backend) });
}

unsafe extern "C" fn name(backend: *const Backend) -> *const c_char {
    // SAFETY: ggml passes our backend.
    unsafe { device_context((*backend).context) }.ours.name.as_ptr()
}

unsafe extern "C" fn synchronize(backend: *const Backend) {
    // SAFETY: ggml passes our backend.
    let ours = &unsafe { device_context((*backend).context) }.ours;
    required("finish a graph", || {
        ours.with_executor(|executor| executor.memory.device().synchronize())
    });
}

unsafe extern "C" fn compute(backend: *const Backend, graph: *const Graph) -> c_int {
    // SAFETY: ggml passes our backend, and one of its graphs.
    let (context, graph) = unsafe { (device_context((*backend).context), &*graph) };
    let (Loaded { ggml, repack, .. }, uid) = (loaded(), Some(graph.uid).filter(|&uid| uid != 0));
    if let Some(notice) = ggml.declined.notice() {
        eprintln!("{notice}");
    }
    match reported("compute a graph", || {
        let read = || ggml.steps(graph, context.home, *repack);
        context.ours.with_executor(|executor| executor.compute(uid, read))
    }) {
        Ok(()) => STATUS_SUCCESS,
        Err(Error::OutOfMemory { .. }) => STATUS_ALLOC_FAILED,
        Err(Error::Fault(fault)) if fault.kind == FaultKind::Exhausted => STATUS_ALLOC_FAILED,
        Err(_) => STATUS_FAILED,
    }
}
