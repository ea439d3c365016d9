//! Adds up the partial sums of split tiles.
//!
//! As a kernel of its own it spreads over the whole card, and no block ever waits for another.
//! A warp owns one fragment of a tile: a row group by eight tokens.

use simt::tensor::AccumulatorTile;
use simt::{Tier, grid, kernel, thread, warp};

use super::tile::GemmEpilogue;
use crate::matmul::schedule::stream_k::StreamK;

/// The threads of a block: the warps of eight row groups.
pub const THREADS: u32 = 256;

/// Launch a block for up to eight row groups along x, each fragment of each cohort along y, and each split
/// tile along z. It may overlap the kernel before.
#[kernel(
    max_threads = THREADS,
    // Few registers let its blocks wait beside that kernel's, rather than start after them. Only Hopper can.
    min_blocks = if matches!(simt::tier(), Tier::Sm90a) { 5 } else { 1 },
)]
pub fn reduce(y: GemmEpilogue, schedule: StreamK) {
    grid::allow_next();
    let cohort = thread::block_idx_y() / schedule.fragments;
    let fragment = thread::block_idx_y() % schedule.fragments;
    let tile = schedule.whole_tiles + thread::block_idx_z();
    let group = thread::index_1d() as u32 / warp::SIZE;
    let epilogue = y.of_warp(schedule.of_cohort(cohort), tile, group);
    let has_work = group < schedule.row_groups && epilogue.has(fragment);
    grid::wait_for_previous();
    if has_work {
        // Asked for first, they arrive together with the sums.
        let factors = epilogue.factors(fragment);
        epilogue.store(fragment, &AccumulatorTile::new([epilogue.add_up(fragment)]), |_| factors);
    }
}
