//! A thread block for each square tile of outputs.

use simt::thread;

/// The first token and the first row of this block's tile.
///
/// Tiles are counted along the grid's x axis alone, because the other two end at 65535.
#[inline]
pub fn tile_corner(tokens: u32, side: u32) -> (u32, u32) {
    let (block, token_tiles) = (thread::block_idx_x(), tokens.div_ceil(side));
    (block % token_tiles * side, block / token_tiles * side)
}
