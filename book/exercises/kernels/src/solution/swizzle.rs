//! XOR with the row sends a chunk of eight rows to eight different places.

use simt::{Global, GlobalMut, kernel, shared_array, warp};

/// Where the tile keeps `chunk` of `row`, in chunks. Both are under 8.
fn place(row: u32, chunk: u32) -> u32 {
    8 * row + (chunk ^ row)
}

/// Loads the left half of 8 rows of 128 bytes as a tensor core's fragments. Launch one warp.
#[kernel]
pub fn swizzle(x: Global<u32>, fragments: GlobalMut<u32>) {
    let (tile, lane) = (shared_array::<u32, { 8 * 32 }>(), warp::lane_id());
    for i in [lane, lane + 32] {
        tile.store_vector::<4>(4 * place(i / 8, i % 8), x.load_vector(4 * i));
    }
    warp::sync_warp();
    let words = warp::load_matrices(tile.offset(4 * place(lane % 8, lane / 8)));
    fragments.store_vector(4 * lane, words);
}
