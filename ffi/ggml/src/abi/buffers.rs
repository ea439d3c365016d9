//! ggml's buffers and their types, which are all that the two versions of the backend API lay out differently.
//! Elsewhere they are only pointers.

use std::ffi::{c_int, c_void};
use std::{mem, ptr};

use super::layout::{AnyBuffer, AnyBufferType, Api, Buffer, BufferTable, BufferType};
use super::layout::{BufferTypeTable, Device, with_api};
use super::library::Ggml;

/// The fields of a buffer that follow its table.
#[derive(Clone, Copy)]
pub struct BufferFields {
    pub buffer_type: *const AnyBufferType,
    pub context: *mut c_void,
    pub size: usize,
    pub usage: c_int,
}

/// A type of buffer of ours. Its tables are asked for with `New` as the version in use has it.
pub trait OurBufferType {
    fn table<New: Default>() -> BufferTypeTable<New>;
}

impl Api {
    /// # Safety
    ///
    /// `buffer` must be a live one of this version.
    pub(crate) unsafe fn fields_of(self, buffer: *const AnyBuffer) -> BufferFields {
        with_api!(self, New => {
            // SAFETY: the caller vouches for it.
            let Buffer { buft, context, size, usage, .. } = *unsafe { &*buffer.cast::<Buffer<New>>() };
            BufferFields { buffer_type: buft, context, size, usage }
        })
    }

    /// # Safety
    ///
    /// `buffer_type` must be a live one of this version.
    pub(crate) unsafe fn device_of(self, buffer_type: *const AnyBufferType) -> *const Device {
        // SAFETY: the caller vouches for it.
        with_api!(self, New => unsafe { (*buffer_type.cast::<BufferType<New>>()).device })
    }

    /// Makes one that lives as long as the process.
    pub(crate) fn buffer_type<T: OurBufferType>(
        self,
        device: *const Device,
    ) -> *const AnyBufferType {
        with_api!(self, New => {
            let made = BufferType::<New> { iface: T::table(), device, context: ptr::null() };
            Box::into_raw(Box::new(made)).cast()
        })
    }

    /// Makes a buffer that ggml has made one of `buffer_type`, with another way to `free` it.
    ///
    /// # Safety
    ///
    /// `buffer` must be a live one of this version, which nothing else uses yet.
    pub(crate) unsafe fn adopt(
        self,
        buffer: *mut AnyBuffer,
        buffer_type: *const AnyBufferType,
        free: unsafe extern "C" fn(*const AnyBuffer),
    ) {
        with_api!(self, New => {
            // SAFETY: the caller vouches for it.
            let buffer = unsafe { &mut *buffer.cast::<Buffer<New>>() };
            (buffer.buft, buffer.iface.free_buffer) = (buffer_type, Some(free));
        })
    }
}

impl Ggml {
    /// Has ggml make a buffer. The table is passed by value, so even the call depends on the version.
    ///
    /// # Safety
    ///
    /// `New` must be as this ggml's version has it, and `buffer_type` one of ours.
    pub unsafe fn new_buffer<New>(
        &self,
        buffer_type: *const AnyBufferType,
        table: BufferTable<New>,
        context: *mut c_void,
        bytes: usize,
    ) -> *mut AnyBuffer {
        type Init<New> = unsafe extern "C" fn(
            *const AnyBufferType,
            BufferTable<New>,
            *mut c_void,
            usize,
        ) -> *mut AnyBuffer;
        // SAFETY: the caller vouches for it.
        unsafe {
            let init =
                mem::transmute::<unsafe extern "C" fn(), Init<New>>(self.backend_buffer_init);
            init(buffer_type, table, context, bytes)
        }
    }
}
