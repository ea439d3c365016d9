//! The pipeline that feeds a mainloop: each tile of keys and values is loaded while the one before is
//! multiplied, and tiles that none of the block's rows can see are never read.

use simt::barrier::fence_async;
use simt::{Tier, async_copy, thread, tier};

use super::Problem;
use super::rows::{Ends, WarpRows};
use super::source::KvHead;
use super::tile::{KvTile, tile_bytes};

/// Turing has no asynchronous copies, and no room for a second tile.
const fn stages(tier: Tier) -> u32 {
    if matches!(tier, Tier::Sm75) { 1 } else { 2 }
}

/// The shared memory that a pipeline takes, for heads of `size` and tiles of `keys`.
pub const fn shared_bytes(size: u32, keys: u32, tier: Tier) -> u32 {
    stages(tier) * tile_bytes(size, keys)
}

/// Whether a pipeline and `other_bytes` fit the shared memory of every card from the `lowest` tier on.
pub(super) const fn fits(size: u32, keys: u32, other_bytes: u32, lowest: Tier) -> bool {
    let mut index = lowest as usize;
    while index < Tier::ALL.len() {
        let tier = Tier::ALL[index];
        if shared_bytes(size, keys, tier) + other_bytes > tier.max_shared_bytes() {
            return false;
        }
        index += 1;
    }
    true
}

/// The instruction that multiplies the tiles.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Consumer {
    /// `mma`, whose operands the threads load.
    Mma,
    /// `wgmma`, which reaches shared memory by a path of its own, and needs a fence for that.
    Wgmma,
}

/// Yields tiles that are ready to multiply. The whole block must make each call together.
pub struct Pipeline<'a, H, const D: u32, const M_TILES: usize> {
    problem: &'a Problem,
    k: H,
    v: H,
    rows: WarpRows<M_TILES>,
    ends: Ends,
    next: KvTile<D>,
}

impl<'a, H: KvHead, const D: u32, const M_TILES: usize> Pipeline<'a, H, D, M_TILES> {
    /// Starts to load the first tile. The stages take the first [`shared_bytes`] of dynamic shared memory.
    pub fn start(
        problem: &'a Problem,
        [k, v]: [H; 2],
        rows: WarpRows<M_TILES>,
        ends: Ends,
        tile_keys: u32,
    ) -> Self {
        let first = KvTile::new(0, tile_keys);
        for stage in 0..stages(tier()) {
            KvTile { stage_start: stage * tile_bytes(D, tile_keys), ..first }.pad();
        }
        let next = rows.first_visible(problem, ends, first);
        let pipeline = Self { problem, k, v, rows, ends, next };
        pipeline.load_ahead();
        pipeline
    }

    /// Whether there is another tile.
    pub fn has_more(&self) -> bool {
        self.next.first_key < self.ends.greatest
    }

    /// Waits for that tile, and starts to load the one after it. The previous tile must be done with.
    pub fn next_tile(&mut self, consumer: Consumer) -> KvTile<D> {
        let tile = self.next;
        if stages(tier()) == 1 {
            thread::sync_threads();
            self.start_loading(&tile);
        }
        H::finish_tile([self.k, self.v], tile.first_key..self.ends.greatest, &tile);
        let stage_end = tile.stage_start + tile_bytes(D, tile.keys);
        self.next.stage_start = stage_end % shared_bytes(D, tile.keys, tier());
        self.next = self.rows.first_visible(self.problem, self.ends, self.next.next());

        async_copy::wait::<0>();
        if tile.is_masked {
            if H::MAY_DECODE {
                // Other threads may have written this one's chunks.
                thread::sync_threads();
            }
            tile.move_non_finite_values_to_keys();
        }
        if consumer == Consumer::Wgmma {
            fence_async();
        }
        // This also frees the previous tile's stage, which the next load goes to.
        thread::sync_threads();
        self.load_ahead();
        tile
    }

    fn load_ahead(&self) {
        if stages(tier()) > 1 && self.has_more() {
            self.start_loading(&self.next);
        }
    }

    fn start_loading(&self, tile: &KvTile<D>) {
        let keys = tile.first_key..self.ends.greatest;
        self.k.start_tile(keys.clone(), tile.k());
        self.v.start_tile(keys, tile.v());
        async_copy::commit();
    }
}
