//! `ggml_backend_buffer_type_i` and `ggml_backend_buffer_i`. A buffer's context is its address.

use std::ffi::{c_char, c_void};
use std::ops::Range;
use std::{ptr, slice};

use qgemm::Result;

use super::{device_of, loaded, reported, required};
use crate::abi::buffers::OurBufferType;
use crate::abi::layout::{AnyBuffer, AnyBufferType, BufferTable, BufferTypeTable, Tensor};
use crate::executor::Executor;
use crate::memory::ALIGNMENT;

pub struct DeviceMemory;

impl OurBufferType for DeviceMemory {
    fn table<New: Default>() -> BufferTypeTable<New> {
        BufferTypeTable {
            get_name: Some(name),
            alloc_buffer: Some(allocate::<New>),
            get_alignment: Some(alignment),
            ..BufferTypeTable::default()
        }
    }
}

unsafe extern "C" fn name(buffer_type: *const AnyBufferType) -> *const c_char {
    // SAFETY: ggml passes our type.
    unsafe { device_of(buffer_type) }.name.as_ptr()
}

pub extern "C" fn alignment(_: *const AnyBufferType) -> usize {
    ALIGNMENT
}

/// Null tells ggml that there is no room.
unsafe extern "C" fn allocate<New: Default>(
    buffer_type: *const AnyBufferType,
    bytes: usize,
) -> *mut AnyBuffer {
    let table = BufferTable::<New> {
        free_buffer: Some(free),
        get_base: Some(base),
        set_tensor: Some(write),
        get_tensor: Some(read),
        clear: Some(clear),
        ..BufferTable::default()
    };
    // SAFETY: ggml passes our type.
    let ours = unsafe { device_of(buffer_type) };
    let address = reported("allocate a buffer", || {
        ours.with_executor(|executor| executor.memory.allocate(bytes))
    });
    address.map_or(ptr::null_mut(), |address| {
        // SAFETY: this function is in the table of that version.
        unsafe {
            loaded().ggml.new_buffer(
                buffer_type,
                table,
                ptr::without_provenance_mut(address),
                bytes,
            )
        }
    })
}

/// Lends the buffer's executor and addresses to `work`, which must succeed.
unsafe fn on_buffer(
    buffer: *const AnyBuffer,
    action: &str,
    work: impl FnOnce(&mut Executor, Range<usize>) -> Result<()>,
) {
    // SAFETY: ggml passes one of our buffers.
    let buffer = unsafe { loaded().ggml.api.fields_of(buffer) };
    // SAFETY: its type is ours too.
    let ours = unsafe { device_of(buffer.buffer_type) };
    let start = buffer.context.addr();
    required(action, || ours.with_executor(|executor| work(executor, start..start + buffer.size)));
}

unsafe extern "C" fn base(buffer: *const AnyBuffer) -> *mut c_void {
    // SAFETY: ggml passes one of our buffers.
    unsafe { loaded().ggml.api.fields_of(buffer) }.context
}

unsafe extern "C" fn free(buffer: *const AnyBuffer) {
    let free = |executor: &mut Executor, range| {
        executor.free(range);
        Ok(())
    };
    // SAFETY: ggml passes one of our buffers.
    unsafe { on_buffer(buffer, "free a buffer", free) };
}

unsafe extern "C" fn clear(buffer: *const AnyBuffer, value: u8) {
    // SAFETY: ggml passes one of our buffers.
    unsafe {
        on_buffer(buffer, "clear a buffer", |executor, range| executor.memory.clear(range, value))
    };
}

unsafe extern "C" fn write(
    buffer: *const AnyBuffer,
    tensor: *const Tensor,
    data: *const u8,
    offset: usize,
    count: usize,
) {
    if count > 0 {
        // SAFETY: ggml passes one of our buffers, a tensor in it, and that many bytes.
        unsafe {
            let (tensor, bytes) = (&*tensor, slice::from_raw_parts(data, count));
            on_buffer(buffer, "write a tensor", |executor, _| {
                let weight = loaded().ggml.weight(tensor, loaded().repack);
                executor.memory.write(tensor.data.addr() + offset, bytes, weight)
            });
        }
    }
}

unsafe extern "C" fn read(
    buffer: *const AnyBuffer,
    tensor: *const Tensor,
    data: *mut u8,
    offset: usize,
    count: usize,
) {
    if count > 0 {
        // SAFETY: ggml passes one of our buffers, a tensor in it, and room for that many bytes.
        unsafe {
            let (address, bytes) =
                ((*tensor).data.addr() + offset, slice::from_raw_parts_mut(data, count));
            on_buffer(buffer, "read a tensor", |executor, _| executor.memory.read(address, bytes));
        }
    }
}
