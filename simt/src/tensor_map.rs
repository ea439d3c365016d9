//! Matrices in global memory, as the tensor memory accelerator (TMA) of `sm_90a` knows them.

use crate::{Global, backend};

/// A matrix of 16-bit values, from which [`MBarrier::copy_tile`](crate::barrier::MBarrier::copy_tile)
/// cuts tiles of 64 columns. The host makes it, and fixes the number of rows in a tile.
#[derive(Clone, Copy, Debug, crate::Parameter)]
#[cfg_attr(not(target_arch = "nvptx64"), derive(Default))]
#[repr(C)]
pub struct TensorMap {
    pub(crate) descriptor: Global<u8>,
    /// A GPU finds it through the descriptor, but the simulator needs its bounds.
    pub(crate) matrix: Global<u8>,
}

impl TensorMap {
    /// Whether it is anything but the default, which stands for no matrix.
    #[inline]
    pub fn exists(self) -> bool {
        self.descriptor.address() != 0
    }

    /// Makes TMA forget any other descriptor that has been at this one's address. A thread calls it
    /// before its first copy. The simulator doesn't notice its absence.
    #[inline]
    #[track_caller]
    pub fn acquire(self) {
        backend::acquire_tensor_map(self.descriptor.pointer);
    }
}

#[cfg(not(target_arch = "nvptx64"))]
impl TensorMap {
    /// The size of a descriptor, and its alignment.
    pub const DESCRIPTOR_BYTES: usize = 128;

    /// For a GPU, `descriptor` holds what `cuTensorMapEncodeTiled` made, with the 128-byte swizzle. For
    /// the simulator it holds what [`simulated_descriptor`](Self::simulated_descriptor) gives.
    pub fn new(descriptor: Global<u8>, matrix: Global<u8>) -> Self {
        Self { descriptor, matrix }
    }

    /// For a matrix whose rows are `stride` bytes apart.
    pub fn simulated_descriptor(
        [rows, columns]: [u64; 2],
        stride: u64,
        tile_rows: u32,
    ) -> [u8; Self::DESCRIPTOR_BYTES] {
        bytemuck::cast([[rows, columns, stride, tile_rows.into()], [0; 4], [0; 4], [0; 4]])
    }
}
