//! `ggml_backend_buffer_type_i` and `ggml_backend_buffer_i`. A buffer's context is its address.

use std::ffi::{c_char, c_void};
use std::ops::Range;
use std::{ptr, slice};

use qgemm::Result;

use super::{loaded, offered, reported, required};
use crate::abi::layout::{Buffer, BufferTable, BufferType, BufferTypeTable, Tensor};
use crate::card::Card;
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
    unsafe { offered((*buffer_type).context) }.offer.name.as_ptr()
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
    let offer = &unsafe { offered((*buffer_type).context) }.offer;
    let address =
        reported("allocate a buffer", || offer.with_card(|card| card.memory.allocate(bytes)));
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

/// Lends the buffer's card and addresses to `work`, which must succeed.
unsafe fn on_buffer(
    buffer: *const Buffer,
    action: &str,
    work: impl FnOnce(&mut Card, Range<usize>) -> Result<()>,
) {
    // SAFETY: ggml passes one of our buffers.
    let (buffer, offered) = unsafe { (&*buffer, offered((*(*buffer).buft).context)) };
    let start = buffer.context.addr();
    required(action, || offered.offer.with_card(|card| work(card, start..start + buffer.size)));
}

unsafe extern "C" fn base(buffer: *const Buffer) -> *mut c_void {
    // SAFETY: ggml passes one of our buffers.
    unsafe { (*buffer).context }
}

unsafe extern "C" fn free(buffer: *const Buffer) {
    let free = |card: &mut Card, range| {
        card.free(range);
        Ok(())
    };
    // SAFETY: ggml passes one of our buffers.
    unsafe { on_buffer(buffer, "free a buffer", free) };
}

unsafe extern "C" fn clear(buffer: *const Buffer, value: u8) {
    // SAFETY: ggml passes one of our buffers.
    unsafe { on_buffer(buffer, "clear a buffer", |card, range| card.memory.clear(range, value)) };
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
            on_buffer(buffer, "write a tensor", |card, _| {
                let weight = loaded().ggml.weight(tensor, loaded().repack);
                card.memory.write(tensor.data.addr() + offset, bytes, weight)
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
            on_buffer(buffer, "read a tensor", |card, _| card.memory.read(address, bytes));
        }
    }
}
