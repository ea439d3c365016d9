//! How arguments reach a kernel.

use std::ffi::c_void;
use std::ops::Range;

use bytemuck::Pod;

use crate::backend::Pointer;
use crate::space::{Input, Output, Space};
use crate::{Global, GlobalMut, View};

/// The memory behind a view that was passed to a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Buffer {
    pub addresses: Range<u64>,
    pub writable: bool,
}

mod sealed {
    pub trait Parameter {
        fn buffer(&self) -> Option<super::Buffer> {
            None
        }
    }

    pub trait Arguments {
        fn buffers(&self) -> Vec<super::Buffer>;
    }
}

/// What a kernel's parameter can be: plain data, or a view of global memory.
pub trait Parameter: sealed::Parameter + Copy + Send + Sync + 'static {}

impl<T: Pod + Send + Sync> Parameter for T {}
impl<T: Pod + Send + Sync> sealed::Parameter for T {}

macro_rules! global_view {
    ($($space:ty),*) => {$(
        impl<T: Pod + Send + Sync> Parameter for View<T, $space> {}

        impl<T: Pod> sealed::Parameter for View<T, $space> {
            fn buffer(&self) -> Option<Buffer> {
                Some(Buffer { addresses: self.pointer.bounds(), writable: <$space>::WRITABLE })
            }
        }

        impl<T: Pod> View<T, $space> {
            /// A view of `bytes` bytes at `address`: in a GPU's memory for a launch there, and in the
            /// host's for the simulator. It borrows nothing; a launch vouches that the memory exists.
            pub fn from_raw_parts(address: u64, bytes: usize) -> Self {
                Self::new(Pointer::new(address, bytes))
            }
        }
    )*};
}

global_view!(Input, Output);

impl<T: Pod> Global<T> {
    /// A view of host memory, for the simulator.
    pub fn from_slice(slice: &[T]) -> Self {
        Self::from_raw_parts(slice.as_ptr().expose_provenance() as u64, size_of_val(slice))
    }
}

impl<T: Pod> GlobalMut<T> {
    /// A view of host memory, for the simulator.
    pub fn from_mut_slice(slice: &mut [T]) -> Self {
        Self::from_raw_parts(slice.as_mut_ptr().expose_provenance() as u64, size_of_val(slice))
    }
}

/// A tuple of up to twelve [`Parameter`]s.
pub trait Arguments: sealed::Arguments + Copy + Send + Sync + 'static {
    /// Calls `launch` with a pointer to each argument, which is how CUDA's driver takes them.
    fn with_pointers<R>(&self, launch: impl FnOnce(&[*mut c_void]) -> R) -> R;
}

macro_rules! tuples {
    () => { tuples!(@one); };
    ($first:ident $($rest:ident)*) => { tuples!(@one $first $($rest)*); tuples!($($rest)*); };
    (@one $($name:ident)*) => {
        #[allow(non_snake_case, reason = "each element is named after its type")]
        impl<$($name: Parameter),*> Arguments for ($($name,)*) {
            fn with_pointers<R>(&self, launch: impl FnOnce(&[*mut c_void]) -> R) -> R {
                // A view starts with its address, which is all that the driver reads of it.
                let ($($name,)*) = self;
                launch(&[$(std::ptr::from_ref($name).cast_mut().cast()),*])
            }
        }

        #[allow(non_snake_case, reason = "each element is named after its type")]
        impl<$($name: Parameter),*> sealed::Arguments for ($($name,)*) {
            fn buffers(&self) -> Vec<Buffer> {
                let ($($name,)*) = self;
                let buffers: &[Option<Buffer>] = &[$($name.buffer()),*];
                buffers.iter().flatten().cloned().collect()
            }
        }
    };
}

tuples!(A B C D E F G H I J K L);
