//! Sorts the slots by expert, and cuts each expert's into tiles.
//!
//! It is a counting sort, in one thread block. The order within an expert is left to chance, which changes no result: a
//! tensor core works out each of its columns alike.
//!
//! ```text
//! ids of the slots   2 0 2 2 0 2
//! sorted places     |1 4 . . . . . .|0 2 3 5 . . . .|       each expert starts at a multiple of eight
//! ```

use simt::{GlobalMut, Parameter, dynamic_shared, grid, kernel, thread, warp};

use crate::experts::{Choices, SlotTile};

/// The threads of the block.
pub const THREADS: u32 = 1024;

/// What [`group`] writes.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Groups {
    /// The place of each slot that has an expert.
    pub places: GlobalMut<u32>,
    /// The slot at each such place.
    pub slots: GlobalMut<u32>,
    /// The tiles, in the order of the experts.
    pub tiles: GlobalMut<SlotTile>,
    /// The number of each expert's first tile, and last that of all tiles.
    pub first_tiles: GlobalMut<u32>,
}

/// Launch one block, with a word of shared memory for each expert.
#[kernel(max_threads = THREADS)]
pub fn group(choices: Choices, groups: Groups, tile_slots: u32) {
    grid::allow_next();
    let own = |count: u32| (thread::thread_idx_x()..count).step_by(THREADS as usize);
    let counters = dynamic_shared::<u32>();
    own(choices.experts).for_each(|expert| counters.store(expert, 0));
    thread::sync_threads();
    grid::wait_for_previous();

    for expert in own(choices.slots()).filter_map(|slot| choices.expert(slot).ok()) {
        counters.atomic_add(expert, 1);
    }
    thread::sync_threads();

    // One warp turns each count into the expert's first place.
    if warp::warp_id() == 0 {
        let (mut places_before, mut tiles_before) = (0, 0);
        for first in (0..choices.experts).step_by(warp::SIZE as usize) {
            let expert = first + warp::lane_id();
            let count = if expert < choices.experts { counters.load(expert) } else { 0 };
            let (places, tiles) =
                (count.next_multiple_of(SlotTile::PLACES), count.div_ceil(tile_slots));
            let first_place = places_before + warp::exclusive_sum(places);
            let first_tile = tiles_before + warp::exclusive_sum(tiles);
            if expert < choices.experts {
                counters.store(expert, first_place);
                groups.first_tiles.store(expert, first_tile);
            }
            for tile in 0..tiles {
                let done = tile * tile_slots;
                let count = (count - done).min(tile_slots);
                groups.tiles.store(
                    first_tile + tile,
                    SlotTile { expert, first_place: first_place + done, count },
                );
            }
            places_before += warp::sum(places);
            tiles_before += warp::sum(tiles);
        }
        if warp::lane_id() == 0 {
            groups.first_tiles.store(choices.experts, tiles_before);
        }
    }
    thread::sync_threads();

    for slot in own(choices.slots()) {
        if let Ok(expert) = choices.expert(slot) {
            let place = counters.atomic_add(expert, 1);
            groups.places.store(slot, place);
            groups.slots.store(place, slot);
        }
    }
}
