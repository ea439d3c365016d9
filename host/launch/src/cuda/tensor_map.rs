//! Having the driver write a descriptor for TMA.

use simt::TensorMap;
use simt::tensor::TILE_COLUMNS;

use super::{Call, driver};
use crate::Result;
use crate::tensor_map::TiledMatrix;

const ANY_16_BITS: u32 = 1;
const NOT_INTERLEAVED: u32 = 0;
const SWIZZLE_128_BYTES: u32 = 3;
/// A miss then fetches the next tile along the row as well.
const L2_FETCHES_256_BYTES: u32 = 3;
const ZEROS_OUTSIDE: u32 = 0;

/// The GPU's context must be current.
pub fn describe(matrix: TiledMatrix) -> Result<[u8; TensorMap::DESCRIPTOR_BYTES]> {
    #[repr(C, align(128))]
    struct Aligned([u8; TensorMap::DESCRIPTOR_BYTES]);
    let (mut map, TiledMatrix { address, rank, mut shape, mut strides, tile_rows }) =
        (Aligned([0; _]), matrix);
    // The driver lists the fastest dimension first, and takes no stride for it.
    shape.reverse();
    strides.reverse();
    let (tile, steps) = ([TILE_COLUMNS, tile_rows, 1, 1], [1; 4]);
    // SAFETY: the arrays have the lengths that the highest rank calls for, and only `map` is written.
    let status = unsafe {
        driver::cuTensorMapEncodeTiled(
            (&raw mut map).cast(),
            ANY_16_BITS,
            rank,
            address,
            shape.as_ptr(),
            strides.as_ptr(),
            tile.as_ptr(),
            steps.as_ptr(),
            NOT_INTERLEAVED,
            SWIZZLE_128_BYTES,
            L2_FETCHES_256_BYTES,
            ZEROS_OUTSIDE,
        )
    };
    status.to("describe a matrix to TMA").map(|()| map.0)
}
