//! Adds up the pieces of split tiles.
//!
//! As a kernel of its own it spreads over the whole card, and no block ever waits for another.
//! A warp owns one accumulator of a tile: a group of rows by an octet of tokens.

use simt::tensor::Accumulator;
use simt::{GlobalMut, grid, kernel, thread, warp};

use super::tile::{Factors, Outputs};
use crate::matmul::epilogue::Output;
use crate::matmul::schedule::stream_k::Schedule;

/// The threads of a block: the warps of eight groups.
pub const THREADS: u32 = 256;

/// Launch a block for up to eight groups along x, each octet of each band along y, and each split tile
/// along z. It may overlap the kernel before.
// Few registers let its blocks wait beside that kernel's, rather than start after them.
#[kernel(tier = Sm80, max_threads = THREADS, min_blocks = 5)]
pub fn reduce(partials: GlobalMut<Accumulator>, factors: Factors, y: Output, schedule: Schedule) {
    grid::allow_next();
    let (band, octet) =
        (thread::block_idx_y() / schedule.octets, thread::block_idx_y() % schedule.octets);
    let (tile, group) =
        (schedule.whole_tiles + thread::block_idx_z(), thread::index_1d() as u32 / warp::SIZE);
    let outputs = Outputs { y, partials, schedule: schedule.of_band(band), tile, group };
    let exist = group < schedule.groups && outputs.exist(octet);
    grid::wait_for_previous();
    if exist {
        let factors = outputs.factors(factors)(octet);
        outputs.store(octet, &[outputs.add_up(octet)], |_| factors);
    }
}
