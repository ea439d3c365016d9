//! Matrices in global memory, as the tensor memory accelerator (TMA) of `sm_90a` knows them.

#[cfg(not(target_arch = "nvptx64"))]
use crate::Global;
use crate::backend;

/// A matrix of 16-bit values, from which [`MBarrier::copy_tile`](crate::barrier::MBarrier::copy_tile)
/// cuts tiles of 64 columns. The host makes it, and fixes the number of rows in a tile.
///
/// Its descriptor travels with the launch's arguments, so a CUDA graph has a copy of its own.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct TensorMap {
    /// Which of the launch's descriptors is its own, from 1.
    #[cfg(target_arch = "nvptx64")]
    pub(crate) number: u32,
    #[cfg(not(target_arch = "nvptx64"))]
    pub(crate) descriptor: [u8; Self::DESCRIPTOR_BYTES],
    /// A GPU finds it through the descriptor, but the simulator needs its bounds.
    #[cfg(not(target_arch = "nvptx64"))]
    pub(crate) matrix: Global<u8>,
}

impl TensorMap {
    /// The size of a descriptor.
    pub const DESCRIPTOR_BYTES: usize = 128;
    /// How many maps the arguments of one launch may hold.
    pub const MOST_IN_A_LAUNCH: usize = 8;

    /// Whether it is anything but the default, which stands for no matrix.
    #[inline]
    pub fn exists(self) -> bool {
        #[cfg(target_arch = "nvptx64")]
        return self.number != 0;
        #[cfg(not(target_arch = "nvptx64"))]
        return self.matrix.address() != 0;
    }

    /// Has TMA fetch the descriptor now (`prefetch.tensormap`), so that the first copy need not wait for it.
    #[inline]
    #[track_caller]
    pub fn acquire(self) {
        backend::acquire_tensor_map(self);
    }
}

#[cfg(not(target_arch = "nvptx64"))]
impl TensorMap {
    /// For a GPU, `descriptor` is what `cuTensorMapEncodeTiled` made, with the 128-byte swizzle. For the
    /// simulator it is what [`simulated_descriptor`](Self::simulated_descriptor) gives.
    pub fn new(descriptor: [u8; Self::DESCRIPTOR_BYTES], matrix: Global<u8>) -> Self {
        Self { descriptor, matrix }
    }

    /// For a matrix whose rows are `stride` bytes apart.
    pub fn simulated_descriptor(
        [rows, columns]: [u64; 2],
        stride: u64,
        tile_rows: u32,
    ) -> [u8; Self::DESCRIPTOR_BYTES] {
        Self::simulated_descriptor_of_batch([0, 0, rows, columns], [0, 0, stride], tile_rows)
    }

    /// For a batch of matrices, with the bytes of a step along each dimension but the last.
    pub fn simulated_descriptor_of_batch(
        [outer, inner, rows, columns]: [u64; 4],
        [outer_stride, inner_stride, stride]: [u64; 3],
        tile_rows: u32,
    ) -> [u8; Self::DESCRIPTOR_BYTES] {
        let (matrix, batch) =
            ([rows, columns, stride, tile_rows.into()], [outer, inner, outer_stride, inner_stride]);
        bytemuck::cast([matrix, batch, [0; 4], [0; 4]])
    }
}

#[cfg(not(target_arch = "nvptx64"))]
impl Default for TensorMap {
    fn default() -> Self {
        Self::new([0; _], Global::default())
    }
}
