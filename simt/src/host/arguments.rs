//! How arguments reach a kernel.

use std::ops::Range;

use bytemuck::Pod;
use smallvec::SmallVec;

use crate::backend::Pointer;
use crate::space::{Input, Output, Space};
use crate::{Global, GlobalMut, TensorMap, View};

/// The memory behind a view that was passed to a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Buffer {
    pub addresses: Range<u64>,
    pub writable: bool,
}

/// Arguments as a GPU lays them out, and the memory that they point to.
#[derive(Default)]
pub struct Encoded {
    bytes: SmallVec<[u8; 512]>,
    /// Where each argument starts.
    offsets: SmallVec<[usize; 12]>,
    pub(crate) buffers: SmallVec<[Buffer; 8]>,
    /// Those of its tensor maps, which a GPU gets as one more parameter.
    pub(crate) descriptors: Vec<[u8; TensorMap::DESCRIPTOR_BYTES]>,
}

// Hundreds of kernels have argument types of their own. With these few functions kept out of line, the code for each is only calls.
impl Encoded {
    /// Appends `value` as a field of a `repr(C)` struct.
    #[inline(never)]
    pub fn push<T: Parameter>(&mut self, value: &T) {
        self.align(T::ALIGNMENT);
        value.encode(self);
        self.align(T::ALIGNMENT);
    }

    /// The bytes from each argument on.
    pub(crate) fn arguments(&self) -> impl Iterator<Item = &[u8]> {
        self.offsets.iter().map(|&offset| &self.bytes[offset..])
    }

    #[inline(never)]
    fn start_argument(&mut self, alignment: usize) {
        self.align(alignment);
        self.offsets.push(self.bytes.len());
    }

    #[inline(never)]
    fn align(&mut self, alignment: usize) {
        self.bytes.resize(self.bytes.len().next_multiple_of(alignment), 0);
    }

    #[inline(never)]
    fn push_bytes(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    #[inline(never)]
    fn push_view(&mut self, pointer: &Pointer, writable: bool) {
        pointer.address().encode(self);
        self.buffers.push(Buffer { addresses: pointer.bounds(), writable });
    }
}

/// What a kernel's parameter can be: plain data, a view of global memory, or a struct of those that
/// [derives](macro@crate::Parameter) this.
pub trait Parameter: Copy + Send + Sync + 'static {
    /// Its alignment on the GPU.
    const ALIGNMENT: usize;

    /// Appends its bytes as the GPU lays them out, and notes the memory that it points to.
    fn encode(&self, encoded: &mut Encoded);
}

impl<T: Pod + Send + Sync> Parameter for T {
    const ALIGNMENT: usize = align_of::<T>();

    fn encode(&self, encoded: &mut Encoded) {
        encoded.push_bytes(bytemuck::bytes_of(self));
    }
}

macro_rules! global_view {
    ($($space:ty),*) => {$(
        impl<T: Pod + Send + Sync> Parameter for View<T, $space> {
            const ALIGNMENT: usize = align_of::<u64>();

            fn encode(&self, encoded: &mut Encoded) {
                encoded.push_view(&self.pointer, <$space>::WRITABLE);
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

impl Parameter for TensorMap {
    const ALIGNMENT: usize = align_of::<u32>();

    fn encode(&self, encoded: &mut Encoded) {
        if !self.exists() {
            return 0_u32.encode(encoded);
        }
        encoded.descriptors.push(self.descriptor);
        encoded.buffers.push(Buffer { addresses: self.matrix.pointer.bounds(), writable: false });
        (encoded.descriptors.len() as u32).encode(encoded);
    }
}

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

mod sealed {
    pub trait Arguments {
        fn encode(&self, encoded: &mut super::Encoded);
    }
}

/// A tuple of up to twelve [`Parameter`]s.
pub trait Arguments: sealed::Arguments + Copy + Send + Sync + 'static {}

macro_rules! tuples {
    () => { tuples!(@one); };
    ($first:ident $($rest:ident)*) => { tuples!(@one $first $($rest)*); tuples!($($rest)*); };
    (@one $($name:ident)*) => {
        impl<$($name: Parameter),*> Arguments for ($($name,)*) {}

        #[allow(non_snake_case, unused_variables, reason = "each element is named after its type, and there may be none")]
        impl<$($name: Parameter),*> sealed::Arguments for ($($name,)*) {
            fn encode(&self, encoded: &mut Encoded) {
                let ($($name,)*) = self;
                $(encoded.start_argument($name::ALIGNMENT); encoded.push($name);)*
            }
        }
    };
}

tuples!(A B C D E F G H I J K L);
