//! Adds up the pieces of split tiles, in the order of their slots, so the bits are the same each time.
//!
//! As a kernel of its own it spreads over the whole card, and no block ever waits for another.
//! A warp owns one accumulator of a tile: a group of rows by an octet of tokens.

use core::array::from_fn;
use core::ops::Range;

use simt::tensor::Accumulator;
use simt::{Global, GlobalMut, grid, kernel, thread, warp};

use super::Schedule;
use super::output::Outputs;
use crate::problem::Problem;

/// The threads of a block: the warps of eight groups.
pub const THREADS: u32 = 256;
/// The loads that a lane has under way at once.
const BATCH: usize = 8;

/// Launch a block for each eight groups along x, octet along y and split tile along z. It may overlap
/// the kernel before.
// Few registers let its blocks wait beside that kernel's, rather than start after them.
#[kernel(tier = Sm80, max_threads = THREADS, min_blocks = 5)]
pub fn reduce(
    partials: Global<f32>,
    factors: Global<f32>,
    y: GlobalMut<f32>,
    problem: Problem,
    schedule: Schedule,
) {
    grid::allow_next();
    let (group, octet, index) =
        (thread::index_1d() as u32 / warp::SIZE, thread::block_idx_y(), thread::block_idx_z());
    let (outputs, tile) =
        (Outputs { y, factors, problem, schedule, group }, schedule.whole_tiles + index);
    let (exist, slots) = (outputs.exist(tile, octet), schedule.slots(index));
    grid::wait_for_previous();
    if exist {
        let factors = outputs.factors(tile, octet);
        let total = add_up(slots, |slot| partials.load_vector(outputs.partial_index(slot, octet)));
        outputs.store(tile, octet, &[total], |_| factors);
    }
}

fn add_up(mut slots: Range<u32>, load: impl Fn(u32) -> Accumulator) -> Accumulator {
    let mut total = [0.0; 4];
    while !slots.is_empty() {
        let load = |slot: u32| if slot < slots.end { load(slot) } else { [0.0; 4] };
        let pieces: [Accumulator; BATCH] = from_fn(|i| load(slots.start + i as u32));
        total = pieces.iter().fold(total, |total, piece| from_fn(|i| total[i] + piece[i]));
        slots.start += BATCH as u32;
    }
    total
}
