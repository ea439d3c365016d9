//! From the caller's pointers to the library's tensors.

use std::ffi::c_void;

use host::{DType, Device, Error, Result};

use crate::types::{Tensor, Type};

/// A device, for the length of a call whose pointers are all to its memory.
#[derive(Clone, Copy)]
pub struct Caller<'a>(&'a Device);

impl<'a> Caller<'a> {
    /// # Safety
    ///
    /// Each pointer that it is given must be null, or to as much of the device's memory as is described.
    pub unsafe fn new(device: &'a Device) -> Self {
        Self(device)
    }

    /// An array without gaps. Its extents are C's, slowest first.
    pub fn array<T>(
        self,
        data: *const T,
        dtype: DType,
        extents: &[i64],
        name: &str,
    ) -> Result<host::Tensor> {
        self.view(data.cast(), dtype, extents, None, name)
    }

    pub fn tensor(self, operand: Option<&Tensor>, name: &str) -> Result<host::Tensor> {
        self.optional(operand, name)?.ok_or_else(|| Error::Invalid(format!("{name} is NULL")))
    }

    pub fn optional(self, operand: Option<&Tensor>, name: &str) -> Result<Option<host::Tensor>> {
        let Some(&Tensor { data, r#type: Type(id), mut ne, mut nb }) = operand else {
            return Ok(None);
        };
        let unknown =
            || Error::Unsupported(format!("{name} has type {id}, which is none of ggml's"));
        let dtype = DType::from_id(id.cast_unsigned()).ok_or_else(unknown)?;
        ne.reverse();
        nb.reverse();
        self.view(data, dtype, &ne, (nb != [0; 4]).then_some(&nb), name).map(Some)
    }

    fn view(
        self,
        data: *const c_void,
        dtype: DType,
        extents: &[i64],
        strides: Option<&[usize]>,
        name: &str,
    ) -> Result<host::Tensor> {
        /// Past any address, so that a view's own size is the only limit.
        const END: usize = 1 << 57;
        let shape: std::result::Result<Vec<_>, _> =
            extents.iter().map(|&extent| usize::try_from(extent)).collect();
        let shape = shape.map_err(|_| Error::Shape(format!("{name} has a negative extent")))?;
        let room = if shape.contains(&0) { 0 } else { END.saturating_sub(data.addr()) };
        if data.is_null() && room > 0 {
            return Err(Error::Invalid(format!("the data of {name} is NULL")));
        }
        // SAFETY: nothing outside the view is touched, and whoever made `self` vouches for that much.
        let memory = unsafe { self.0.borrow_memory(data.expose_provenance(), room) }?;
        memory
            .view(0, dtype, &shape, strides)
            .map_err(|error| Error::Shape(format!("{name}: {error}")))
    }
}

impl std::ops::Deref for Caller<'_> {
    type Target = Device;

    fn deref(&self) -> &Device {
        self.0
    }
}
