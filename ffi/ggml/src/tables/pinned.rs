//! The buffer type for host memory that a GPU copies from and to directly. llama.cpp keeps a graph's inputs
//! and its logits there.

use std::alloc::{self, Layout};
use std::ffi::c_char;
use std::ptr::null_mut;

use super::{caught, device_of, loaded};
use crate::abi::buffers::{BufferFields, OurBufferType};
use crate::abi::layout::{AnyBuffer, AnyBufferType, BufferTypeTable};

/// Memory is pinned by the page, and no two buffers may share one.
const PAGE: usize = 1 << 16;

pub struct PinnedMemory;

impl OurBufferType for PinnedMemory {
    fn table<New: Default>() -> BufferTypeTable<New> {
        BufferTypeTable {
            get_name: Some(name),
            alloc_buffer: Some(allocate),
            get_alignment: Some(super::buffer::alignment),
            is_host: Some(is_host),
            ..BufferTypeTable::default()
        }
    }
}

extern "C" fn name(_: *const AnyBufferType) -> *const c_char {
    c"QGEMM_Host".as_ptr()
}

extern "C" fn is_host(_: *const AnyBufferType) -> bool {
    true
}

fn whole_pages(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.max(1), PAGE).ok().map(|layout| layout.pad_to_align())
}

/// One of ggml's own CPU buffers, around our memory. Null tells ggml that there is no room.
unsafe extern "C" fn allocate(buffer_type: *const AnyBufferType, bytes: usize) -> *mut AnyBuffer {
    // SAFETY: the layout isn't empty.
    let allocated = whole_pages(bytes).map(|layout| (unsafe { alloc::alloc(layout) }, layout));
    let Some((start, layout)) = allocated.filter(|(start, _)| !start.is_null()) else {
        return null_mut();
    };
    // SAFETY: ggml passes our type, and `free` unpins the memory before it goes.
    unsafe {
        let ours = device_of(buffer_type);
        // Memory that can't be pinned is only slower.
        _ = caught(|| {
            ours.with_executor(|executor| {
                executor.memory.device().as_ref().pin(start, layout.size()).map_err(Into::into)
            })
        });
        let buffer = (loaded().ggml.backend_cpu_buffer_from_ptr)(start.cast(), bytes);
        loaded().ggml.api.adopt(buffer, buffer_type, free);
        buffer
    }
}

unsafe extern "C" fn free(buffer: *const AnyBuffer) {
    // SAFETY: ggml passes a buffer from `allocate`, and is done with it.
    unsafe {
        let BufferFields { buffer_type, context, size, .. } = loaded().ggml.api.fields_of(buffer);
        let (ours, start) = (device_of(buffer_type), context.cast());
        _ = caught(|| {
            ours.with_executor(|executor| {
                executor.memory.device().as_ref().unpin(start).map_err(Into::into)
            })
        });
        if let Some(layout) = whole_pages(size) {
            alloc::dealloc(start, layout);
        }
    }
}
