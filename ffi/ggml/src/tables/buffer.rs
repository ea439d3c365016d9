//! `ggml_backend_buffer_type_i` and `ggml_backend_buffer_i`. A buffer's context is its address.

use std::ffi::{c_char, c_void};
use std::ops::Range;
use std::{ptr, slice};

use qgemm::Result;

use super::{device_context, loaded, reported, required};
use crate::abi::layout::{Buffer, BufferTable, BufferType, BufferTypeTable, Tensor};
use crate::executor::Executor;
use crate::memory::ALIGNMENT;

pub fn type_table() -> BufferTypeTable {
    BufferTypeTable {
        get_name: Some(name),
        alloc_buffer: Some(allocate),
        get_alignment: Some(alignment),
        ..BufferTypeTable::default()
    }
}

unsafe extern "C" fn name(buffer_type: *const BufferType) -> *const c_char {
    // SAFETY: ggml passes our type.
    unsafe { device_context((*buffer_type).context) }.ours.name.as_ptr()
}

pub extern "C" fn alignment(_: *const BufferType) -> usize {
    ALIGNMENT
}

/// Null tells ggml that there is no room.
unsafe extern "C" fn allocate(buffer_type: *const BufferType, bytes: usize) -> *mut Buffer {
    let table = BufferTable {
        free_buffer: Some(free),
        get_base: Some(base),
        set_tensor: Some(write),
        get_tensor: Some(read),
        clear: Some(clear),
        ..BufferTable::default()
    };
    // SAFETY: ggml passes our type.
    let ours = &unsafe { device_context((*buffer_type).context) }.ours;
    let address = reported("allocate a buffer", || {
        ours.with_executor(|executor| executor.memory.allocate(bytes))
    });
    address.map_or(ptr::null_mut(), |address| {
        // SAFETY: the probe has checked the table's size.
        unsafe {
            (loaded().ggml.backend_buffer_init)(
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
    buffer: *const Buffer,
    action: &str,
    work: impl FnOnce(&mut Executor, Range<usize>) -> Result<()>,
) {
    // SAFETY: ggml passes one of our buffers.
    let (buffer, context) = unsafe { (&*buffer, device_context((*(*buffer).buft).context)) };
    let start = buffer.context.addr();
    required(action, || {
        context.ours.with_executor(|executor| work(executor, start..start + buffer.size))
    });
}

unsafe extern "C" fn base(buffer: *const Buffer) -> *mut c_void {
    // SAFETY: ggml passes one of our buffers.
    unsafe { (*buffer).context }
}

unsafe extern "C" fn free(buffer: *const Buffer) {
    let free = |executor: &mut Executor, range| {
        executor.free(range);
        Ok(())
    };
    // SAFETY: ggml passes one of our buffers.
    unsafe { on_buffer(buffer, "free a buffer", free) };
}

unsafe extern "C" fn clear(buffer: *const Buffer, value: u8) {
    // SAFETY: ggml passes one of our buffers.
    unsafe {
        on_buffer(buffer, "clear a buffer", |executor, range| executor.memory.clear(range, value))
    };
}

unsafe extern "C" fn write(
    buffer: *const Buffer,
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
    buffer: *const Buffer,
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
