//! A block's way through the cache: each tile is copied while the one before is multiplied, and tiles
//! that none of its rows can see are never read.

use compat::f16;
use simt::barrier::fence_async;
use simt::{Global, Tier, async_copy, thread, tier, warp};

use super::Problem;
use super::rows::WarpRows;
use super::tile::{Tile, tile_bytes};

/// Turing has no asynchronous copies, and no room for a second tile.
const fn stages(tier: Tier) -> u32 {
    if matches!(tier, Tier::Sm75) { 1 } else { 2 }
}

/// The shared memory that a walk takes, for heads of `size` and tiles of `keys`.
pub const fn shared_bytes(size: u32, keys: u32, tier: Tier) -> u32 {
    stages(tier) * tile_bytes(size, keys)
}

/// Which tiles a block takes, and how.
#[derive(Clone, Copy)]
pub struct Route {
    /// The keys in each.
    pub keys: u32,
    /// The number of the first.
    pub first: u32,
    /// The distance to the next, in tiles.
    pub step: u32,
    /// What [`BlockRows::ends`](super::rows::BlockRows::ends) gave.
    pub ends: [u32; 2],
    /// Whether `wgmma` reads them, which reaches shared memory by a path of its own.
    pub is_for_wgmma: bool,
}

/// Yields tiles that are ready to multiply. The whole block must take each step together.
pub struct Walk<'a, const D: u32, const BANDS: usize> {
    problem: &'a Problem,
    rows: WarpRows<BANDS>,
    route: Route,
    cache: [Global<f16>; 2],
    coming: Tile<D>,
}

impl<'a, const D: u32, const BANDS: usize> Walk<'a, D, BANDS> {
    /// Sends for the first tile. Tiles take the first [`shared_bytes`] of dynamic shared memory.
    pub fn start(problem: &'a Problem, rows: WarpRows<BANDS>, route: Route) -> Self {
        let cache = problem.cache(rows.block.batch, rows.block.kv_head);
        let coming = Tile::new(route.first, route.keys);
        let mut walk = Self { problem, rows, route, cache, coming };
        walk.skip_hidden_tiles();
        walk.copy_ahead();
        walk
    }

    /// Whether there is another tile.
    pub fn has_more(&self) -> bool {
        self.coming.first_key < self.route.ends[1]
    }

    /// Waits for that tile, and sends for the one after it.
    pub fn next_tile(&mut self) -> Tile<D> {
        let tile = self.coming;
        if stages(tier()) == 1 {
            thread::sync_threads();
            tile.start_copy(self.problem, self.cache, self.route.ends[1]);
        }
        self.coming.start =
            (tile.start + tile_bytes(D, tile.keys)) % shared_bytes(D, tile.keys, tier());
        self.advance();
        self.skip_hidden_tiles();

        async_copy::wait::<0>();
        if tile.is_masked {
            tile.quarantine();
        }
        if self.route.is_for_wgmma {
            fence_async();
        }
        // This also frees the previous tile's stage, which the next copy goes to.
        thread::sync_threads();
        self.copy_ahead();
        tile
    }

    fn advance(&mut self) {
        self.coming.first_key += self.route.step * self.route.keys;
    }

    fn copy_ahead(&self) {
        if stages(tier()) > 1 && self.has_more() {
            self.coming.start_copy(self.problem, self.cache, self.route.ends[1]);
        }
    }

    /// Goes on until some row sees a key of the coming tile, and finds out whether that is masked.
    fn skip_hidden_tiles(&mut self) {
        let mut has_biases = false;
        while self.problem.mask.is_present() && self.has_more() {
            let (shows_any, adds_any) = self.scan_mask();
            if any_thread(shows_any) {
                has_biases = any_thread(adds_any);
                break;
            }
            self.advance();
        }
        let is_at_an_end = self.coming.first_key + self.route.keys > self.route.ends[0];
        self.coming.is_masked = has_biases || is_at_an_end;
    }

    /// Whether this lane's share of the coming tile's mask has anything but −∞, and anything but 0.
    fn scan_mask(&self) -> (bool, bool) {
        const HIDDEN: u32 = f16::NEG_INFINITY.to_bits() as u32 * 0x1_0001;
        let share = self.route.keys * WarpRows::<BANDS>::COUNT / warp::SIZE;
        let first = self.coming.first_key + warp::lane_id() / WarpRows::<BANDS>::COUNT * share;
        let mask = self.problem.mask_row(self.rows.own).offset(first);

        let (mut shown, mut added) = (0, 0);
        let mut note = |pair: u32| (shown, added) = (shown | (pair ^ HIDDEN), added | pair);
        if mask.address().is_multiple_of(16) && first + share <= self.problem.keys {
            for chunk in 0..share / 8 {
                let pairs: [u32; 4] = mask.cast().load_vector(4 * chunk);
                (0..4).for_each(|i| note(pairs[i]));
            }
        } else {
            for key in 0..share.min(self.problem.keys.saturating_sub(first)) {
                note(u32::from(mask.load(key).to_bits()) * 0x1_0001);
            }
        }
        (shown != 0, added != 0)
    }
}

/// Whether `predicate` holds anywhere in the block. The vote proves to the compiler that lanes agree.
fn any_thread(predicate: bool) -> bool {
    warp::ballot(thread::sync_threads_or(predicate)) != 0
}
