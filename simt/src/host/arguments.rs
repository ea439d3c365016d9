//! How arguments reach a kernel.

use std::ffi::c_void;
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
    pub(crate) buffers: SmallVec<[Buffer; 8]>,
    /// Those of its tensor maps, which a GPU gets as one more parameter.
    pub(crate) descriptors: Vec<[u8; TensorMap::DESCRIPTOR_BYTES]>,
}

impl Encoded {
    /// Appends `value` as a field of a `repr(C)` struct, and returns its offset.
    pub fn push<T: Parameter>(&mut self, value: &T) -> usize {
        let pad =
            |bytes: &mut SmallVec<_>| bytes.resize(bytes.len().next_multiple_of(T::ALIGNMENT), 0);
        pad(&mut self.bytes);
        let offset = self.bytes.len();
        value.encode(self);
        pad(&mut self.bytes);
        offset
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
        encoded.bytes.extend_from_slice(bytemuck::bytes_of(self));
    }
}

macro_rules! global_view {
    ($($space:ty),*) => {$(
        impl<T: Pod + Send + Sync> Parameter for View<T, $space> {
            const ALIGNMENT: usize = align_of::<u64>();

            fn encode(&self, encoded: &mut Encoded) {
                self.pointer.address().encode(encoded);
                encoded.buffers.push(Buffer { addresses: self.pointer.bounds(), writable: <$space>::WRITABLE });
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
        /// Also gives each argument's offset.
        fn encode(&self) -> (super::Encoded, smallvec::SmallVec<[usize; 12]>);
    }
}

/// A tuple of up to twelve [`Parameter`]s.
pub trait Arguments: sealed::Arguments + Copy + Send + Sync + 'static {
    /// Calls `launch` with a pointer to each argument, which is how CUDA's driver takes them, and one more
    /// to the descriptors of all tensor maps. The driver reads that only if the kernel uses one.
    fn with_pointers<R>(&self, launch: impl FnOnce(&[*mut c_void]) -> R) -> R {
        let (encoded, offsets) = self.encode();
        let mut descriptors = [[0; TensorMap::DESCRIPTOR_BYTES]; TensorMap::MOST_IN_A_LAUNCH];
        descriptors[..encoded.descriptors.len()].copy_from_slice(&encoded.descriptors);
        let starts = offsets.iter().map(|&offset| &encoded.bytes[offset..]);
        let starts = starts.chain([descriptors.as_flattened()]);
        launch(&starts.map(|bytes| bytes.as_ptr().cast_mut().cast()).collect::<SmallVec<[_; 13]>>())
    }

    /// Why no kernel can take them, if none can.
    fn broken_limit(&self) -> Option<String> {
        let (maps, most) = (self.encode().0.descriptors.len(), TensorMap::MOST_IN_A_LAUNCH);
        (maps > most).then(|| format!("it has {maps} tensor maps, but a launch takes {most}"))
    }
}

macro_rules! tuples {
    () => { tuples!(@one); };
    ($first:ident $($rest:ident)*) => { tuples!(@one $first $($rest)*); tuples!($($rest)*); };
    (@one $($name:ident)*) => {
        impl<$($name: Parameter),*> Arguments for ($($name,)*) {}

        #[allow(non_snake_case, unused_mut, reason = "each element is named after its type, and there may be none")]
        impl<$($name: Parameter),*> sealed::Arguments for ($($name,)*) {
            fn encode(&self) -> (Encoded, SmallVec<[usize; 12]>) {
                let (($($name,)*), mut encoded) = (self, Encoded::default());
                let offsets = SmallVec::from_slice(&[$(encoded.push($name)),*]);
                (encoded, offsets)
            }
        }
    };
}

tuples!(A B C D E F G H I J K L);
