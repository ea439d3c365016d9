//! How large a matrix may be.

use crate::Result;
use crate::error::ensure;

/// Kernels count rows, tokens and columns in 32 bits, with room for a tile to hang over the edge.
pub(crate) fn check_extent(extent: usize) -> Result<()> {
    const MOST: usize = i32::MAX as usize;
    ensure!(extent <= MOST, Shape, "M, N and K can be at most {MOST}, but one is {extent}");
    Ok(())
}
