//! A warp's tiles of keys and values, one after another through its own shared memory.
//!
//! A warp has only one tile at a time. While that is on its way, the block's other warps multiply. Lanes 0 to 15 each
//! know where one key of it lies, and lanes 16 to 31 where its value does.

use core::ops::Range;

use compat::f16;
use simt::{Shared, async_copy, warp};

use super::new_tokens::{MOST, NO_ROW, NewTokens};
use crate::attention::Problem;
use crate::attention::rows::{BlockRows, Ends, WarpRows};
use crate::attention::source::{AnyCache, HeadRows, key_in};
use crate::attention::tile::{CHUNK_COLUMNS, KvTile, SharedTile};
use crate::formats::kind::Kind;

/// The keys in a tile: the K of one `mma`.
pub const TILE_KEYS: u32 = 16;
const NO_TOKEN: u32 = u32::MAX;

/// Yields the tiles of which some row sees a key. The whole warp must make each call together.
pub struct Tiles<'a, const D: u32> {
    problem: &'a Problem,
    caches: [&'a AnyCache; 2],
    kv_batch: u32,
    kv_head: u32,
    tile: KvTile<D>,
    ends: Ends,
    /// The keys from one of the warp's tiles to the next.
    stride: u32,
    new_tokens: u32,
    /// The row that this lane's new token is going to, counted as the head's rows are.
    new_row: u32,
    /// The new token that stands for this lane's row of the tile, if any does.
    replacement: u32,
}

/// What a lane has to do with a tile.
#[derive(Clone, Copy)]
struct Lane {
    id: u32,
    /// Whether it is for the keys (0) or for the values (1).
    part: u32,
    /// Its own one of them.
    key: u32,
    rows: HeadRows,
}

impl Lane {
    /// The lane of this one's half that is for `key`.
    fn beside(self, key: u32) -> u32 {
        self.part * TILE_KEYS + key
    }
}

impl<'a, const D: u32> Tiles<'a, D> {
    /// With the shared memory from byte `start` on. This reads nothing.
    #[inline(always)]
    pub fn new(problem: &'a Problem, caches: [&'a AnyCache; 2], block: BlockRows, start: u32) -> Self {
        const { assert!(TILE_KEYS == MOST, "the same lanes know of rows and of new tokens") };
        Self {
            problem,
            caches,
            kv_batch: block.batch / problem.batches_per_kv_batch,
            kv_head: block.kv_head,
            tile: KvTile { stage_start: start, ..KvTile::new(0, TILE_KEYS) },
            ends: Ends { least: 0, greatest: 0 },
            stride: 0,
            new_tokens: 0,
            new_row: NO_ROW,
            replacement: NO_TOKEN,
        }
    }

    /// This is worked out anew for each use. Otherwise the compiler would work out every address before the mainloop, and
    /// have no registers to keep them in. It can't see through a shuffle.
    #[inline(always)]
    fn lane(&self) -> Lane {
        let id = warp::shuffle_xor(warp::lane_id(), 0);
        let ([k, v], part) = (self.caches, id / TILE_KEYS);
        let cache = AnyCache { index: k.index, ..if part == 0 { *k } else { *v } };
        Lane { id, part, key: id % TILE_KEYS, rows: cache.rows(self.kv_batch, self.kv_head) }
    }

    /// How many of the two caches hold f16s, which can be copied as they are.
    fn caches_of_f16s(&self) -> u32 {
        self.caches.iter().map(|cache| u32::from(cache.kind == Kind::F16)).sum()
    }

    /// Asks for a tile to be brought into L2, unless its rows would have to be looked up.
    pub fn prefetch(&self, tile: u32) {
        let lane = self.lane();
        let key = tile * TILE_KEYS + lane.key;
        if key < self.problem.keys && !lane.rows.has_index() {
            lane.rows.prefetch_row(key, 0, 1);
        }
    }

    /// Starts to load the `first` of the tiles that are `stride` apart, given the [rows](NewTokens::own_row) of the `new` tokens.
    #[inline(always)]
    pub fn start(&mut self, rows: &WarpRows<1>, ends: Ends, new: &NewTokens, new_row: u32, [first, stride]: [u32; 2]) {
        let part = new.part(warp::lane_id() / TILE_KEYS);
        let rows_before = part.first_row + self.kv_batch * part.rows_per_batch;
        self.new_row = new_row.checked_sub(rows_before).filter(|_| new_row != NO_ROW).unwrap_or(NO_ROW);
        (self.new_tokens, self.ends) = (new.count, ends);
        (self.tile.first_key, self.stride) = (first * TILE_KEYS, stride * TILE_KEYS);
        self.start_visible(rows);
    }

    /// Whether a tile is on its way.
    pub fn has_more(&self) -> bool {
        self.tile.first_key < self.ends.greatest
    }

    /// Waits for it. `new_row(which, token)` has the keys and the values of the new tokens.
    #[inline(always)]
    pub fn wait(&self, new_row: impl Fn(u32, u32) -> Shared<f16>) -> KvTile<D> {
        if self.caches_of_f16s() < 2 {
            let lane = self.lane();
            if lane.rows.kind != Kind::F16 {
                lane.rows.decode_tile(lane.key, TILE_KEYS, self.keys(), self.part(lane.part));
            }
        }
        let mut replaced = warp::ballot(self.replacement != NO_TOKEN);
        while replaced != 0 {
            let lane = replaced.trailing_zeros();
            let (which, token) = (lane / TILE_KEYS, warp::shuffle(self.replacement, lane));
            if warp::lane_id() < D / CHUNK_COLUMNS {
                let chunk: [u32; 4] = new_row(which, token).cast().load_vector(4 * warp::lane_id());
                self.part(which).chunk(lane % TILE_KEYS, 0, warp::lane_id()).cast().store_vector(0_u32, chunk);
            }
            replaced &= replaced - 1;
        }
        // As in `lane`, the shuffle keeps addresses from being worked out ahead.
        let tile = KvTile { stage_start: warp::shuffle(self.tile.stage_start, 0), ..self.tile };
        async_copy::wait::<0>();
        warp::sync_warp();
        if tile.is_masked {
            tile.move_non_finite_values_to_keys(self.lane().id, warp::SIZE);
            warp::sync_warp();
        }
        tile
    }

    /// Starts to load the next one in its place.
    #[inline(always)]
    pub fn advance(&mut self, rows: &WarpRows<1>) {
        warp::sync_warp();
        self.tile.first_key += self.stride;
        self.start_visible(rows);
    }

    fn keys(&self) -> Range<u32> {
        self.tile.first_key..self.ends.greatest
    }

    /// The tile's keys (0) or its values (1).
    fn part(&self, which: u32) -> SharedTile<D> {
        if which == 0 { self.tile.k() } else { self.tile.v() }
    }

    /// Goes on until some row sees a key of the tile, and starts to load that.
    #[inline(always)]
    fn start_visible(&mut self, rows: &WarpRows<1>) {
        while self.has_more() {
            // Asked for first, the index arrives together with the mask.
            let lane = self.lane();
            let key = key_in(&self.keys(), lane.key);
            let row = lane.rows.row_number(key);
            let mask = self.problem.mask.is_present().then(|| rows.scan_mask(self.problem, &self.tile));
            if warp::any(mask.as_ref().is_none_or(|mask| mask.shows_a_key)) {
                let has_biases = warp::any(mask.is_some_and(|mask| mask.has_a_bias));
                self.tile.is_masked = has_biases || self.tile.first_key + TILE_KEYS > self.ends.least;
                lane.rows.check_index(key);
                return self.start_loading(lane, key, row);
            }
            self.tile.first_key += self.stride;
        }
    }

    /// This lane's `key` is in that `row` of the cache.
    #[inline(always)]
    fn start_loading(&mut self, lane: Lane, key: u32, row: u32) {
        self.replacement = NO_TOKEN;
        for token in 0..self.new_tokens {
            if warp::shuffle(self.new_row, lane.beside(token)) == row {
                self.replacement = token;
            }
        }
        let is_f16 = lane.rows.kind == Kind::F16;
        if !is_f16 {
            lane.rows.prefetch_row(key, 0, 1);
        }
        if self.caches_of_f16s() > 0 {
            let row_to_copy = if is_f16 && self.replacement == NO_TOKEN { row } else { NO_ROW };
            let (row_chunks, tile) = (D / CHUNK_COLUMNS, self.part(lane.part));
            for turn in 0..row_chunks {
                let number = turn * TILE_KEYS + lane.key;
                let (key, chunk) = (number / row_chunks, number % row_chunks);
                let row = warp::shuffle(row_to_copy, lane.beside(key));
                if row != NO_ROW {
                    let source = lane.rows.row_at(row).cast().offset(chunk * CHUNK_COLUMNS);
                    async_copy::start(tile.chunk(key, 0, chunk), source);
                }
            }
            async_copy::commit();
        }
    }
}
