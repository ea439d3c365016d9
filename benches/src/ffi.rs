//! Calling C libraries that are loaded at run time.

use std::ffi::{CString, c_void};
use std::path::Path;

use anyhow::{Result, ensure};

pub type Handle = *mut c_void;
/// An address in the GPU's memory.
pub type Address = usize;

pub fn address(tensor: &qgemm::Tensor) -> Address {
    tensor.global::<u8>().address()
}

/// `path` as a C string.
pub fn c_path(path: &Path) -> Result<CString> {
    Ok(CString::new(path.as_os_str().as_encoded_bytes())?)
}

/// Declares a struct of pointers to functions, which its `find_in` looks up by their names.
macro_rules! functions {
    (struct $table:ident; $(fn $name:ident($($type:ty),* $(,)?) $(-> $returned:ty)?;)*) => {
        #[allow(non_snake_case)]
        struct $table {
            $($name: unsafe extern "C" fn($($type),*) $(-> $returned)?,)*
        }

        impl $table {
            /// The library is never unloaded, so that the pointers stay valid.
            fn find_in(library: libloading::Library) -> anyhow::Result<Self> {
                let library = Box::leak(Box::new(library));
                // SAFETY: the signatures are those in the library's headers.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name))?,)* }) }
            }
        }
    };
}

pub(crate) use functions;

/// A library's object, with the function that frees it.
pub struct Owned<Status = ()>(pub Handle, unsafe extern "C" fn(Handle) -> Status);

impl<Status> Owned<Status> {
    /// # Safety
    ///
    /// `handle` must be null, or an object that `free` takes and nothing else frees.
    pub unsafe fn new(
        handle: Handle,
        free: unsafe extern "C" fn(Handle) -> Status,
    ) -> Result<Self> {
        ensure!(!handle.is_null(), "a peer ran out of memory");
        Ok(Self(handle, free))
    }

    /// Takes the object that `make` writes to its argument.
    ///
    /// # Safety
    ///
    /// As for [`new`](Self::new).
    pub unsafe fn made_by(
        make: impl FnOnce(&mut Handle) -> Result<()>,
        free: unsafe extern "C" fn(Handle) -> Status,
    ) -> Result<Self> {
        let mut handle = std::ptr::null_mut();
        make(&mut handle)?;
        // SAFETY: the caller vouches for it.
        unsafe { Self::new(handle, free) }
    }
}

impl<Status> Drop for Owned<Status> {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this is its only owner.
        unsafe { self.1(self.0) };
    }
}

/// Calls a function of a table that returns zero on success, and names it if it doesn't.
macro_rules! call {
    ($table:ident.$name:ident($($argument:expr),* $(,)?)) => {
        match ($table.$name)($($argument),*) {
            0 => Ok(()),
            status => Err(anyhow::anyhow!("{} failed with status {status}", stringify!($name))),
        }
    };
}

pub(crate) use call;
