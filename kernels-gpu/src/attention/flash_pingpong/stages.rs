//! The shared memory through which the producer hands tiles to the consumers.
//!
//! Keys and values have a ring each, since a tile's values are needed a turn later than its keys. With its keys
//! comes a [`Header`], so only the producer has to work out which tile follows which.

use compat::f16;
use simt::barrier::MBarrier;
use simt::pipeline::{Release, Ring};
use simt::tensor::SwizzledTile;
use simt::{Shared, dynamic_shared, shared_array, thread, warp};

use super::{WARPGROUP_WARPS, consumer_warpgroups, stage_count, tile_keys};
use crate::attention::tile::{KvTile, tile_bytes};

/// The most stages of a ring.
pub const MOST: u32 = 4;

/// What the consumers are told about a tile.
#[derive(Clone, Copy)]
pub struct Header<const D: u32> {
    pub tile: KvTile<D>,
    /// If it is the last of its item, the item that follows.
    pub next_item: Option<u32>,
}

/// A tile's first key is a multiple of 16, which leaves its low bits for these.
const IS_MASKED: u32 = 1;
const IS_LAST: u32 = 2;

/// One thread's place in both rings. A stage of keys and the same one of values lie as a [`KvTile`] has them.
pub struct Stages<const D: u32> {
    pub keys: Ring,
    pub values: Ring,
    /// On this, the producers wait for a tile that they have to look at.
    pub landed: MBarrier,
    headers: Shared<[u32; 2]>,
}

impl<const D: u32> Stages<D> {
    /// The bytes of a tile's keys and values.
    pub const TILE_BYTES: u32 = tile_bytes(D, tile_keys(D));

    /// The whole block calls this.
    #[inline(always)]
    pub fn set_up(warp: u32) -> Self {
        const RING_BARRIERS: u32 = 2 * MOST;
        let barriers = shared_array::<u64, { 2 * RING_BARRIERS as usize + 1 }>();
        let [keys, values] = [0, 1].map(|part| {
            let buffers = dynamic_shared::<u8>().offset(part * Self::TILE_BYTES / 2);
            let barriers = barriers.offset(part * RING_BARRIERS);
            Ring::new(barriers, buffers, stage_count(D), Self::TILE_BYTES, Release::ByWarp)
        });
        let landed = MBarrier::at(barriers.offset(2 * RING_BARRIERS));
        if warp == 0 {
            keys.init(consumer_warpgroups(D) * WARPGROUP_WARPS);
            values.init(consumer_warpgroups(D) * WARPGROUP_WARPS);
            if warp::lane_id() == 0 {
                landed.init(1);
            }
        }
        thread::sync_threads();
        Self { keys, values, landed, headers: shared_array::<[u32; 2], { MOST as usize }>() }
    }

    /// For a producer: waits for the next stage of keys, and returns its barrier. One thread `writes` the header.
    #[inline(always)]
    pub fn reserve_keys(
        &mut self,
        Header { tile, next_item }: Header<D>,
        writes: bool,
    ) -> MBarrier {
        let (stage, (_, full)) = (self.keys.stage(), self.keys.reserve());
        let flags =
            IS_MASKED * u32::from(tile.is_masked) + IS_LAST * u32::from(next_item.is_some());
        if writes {
            self.headers.store(stage, [tile.first_key | flags, next_item.unwrap_or(0)]);
        }
        full
    }

    /// For a whole consumer warp.
    #[inline(always)]
    pub fn wait_for_keys(&self) -> (SwizzledTile<f16>, Header<D>) {
        let keys = SwizzledTile::new(self.keys.wait().cast());
        // The lane that releases the stage is the only one to read it. And after a shuffle, the compiler knows that all agree.
        let words =
            if warp::lane_id() == 0 { self.headers.load(self.keys.stage()) } else { [0; 2] };
        let [first, next_item] = words.map(|word| warp::shuffle(word, 0));
        let (first_key, is_masked) = (first & !(IS_MASKED | IS_LAST), first & IS_MASKED != 0);
        let tile = KvTile { first_key, is_masked, ..KvTile::new(0, tile_keys(D)) };
        (keys, Header { tile, next_item: (first & IS_LAST != 0).then_some(next_item) })
    }

    /// The same for the values, which need no header.
    #[inline(always)]
    pub fn wait_for_values(&self) -> SwizzledTile<f16> {
        SwizzledTile::new(self.values.wait().cast())
    }
}
