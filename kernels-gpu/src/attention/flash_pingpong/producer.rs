//! The warpgroup that feeds the consumers. Its first thread, the *leader*, starts all copies. The others only help
//! to look through the mask, and through the values of a masked tile.
//!
//! An item's tiles go from the last to the first. The masked ones, which take longest to prepare, are mostly the
//! last, and so they are prepared while the consumers store the item before.

use core::array::from_fn;

use compat::f16;
use simt::barrier::{MBarrier, NamedBarrier, fence_async};
use simt::tensor::TILE_COLUMNS;
use simt::{Shared, TensorMap, grid, shared_array, thread, warp, warpgroup};

use super::schedule::RowSchedule;
use super::stages::{Header, Stages};
use super::{PRODUCERS_BARRIER, tile_keys};
use crate::attention::mask::MaskScan;
use crate::attention::rows::{BlockRows, Ends};
use crate::attention::tile::{KvTile, SharedTile};
use crate::attention::{Problem, THREADS};

const PRODUCERS: NamedBarrier = NamedBarrier::new(PRODUCERS_BARRIER, warpgroup::SIZE);

/// All of the warpgroup must make each call together.
pub struct Producer<'a, const D: u32> {
    problem: &'a Problem,
    maps: [TensorMap; 2],
    stages: Stages<D>,
    /// That of the next phase of [`Stages::landed`].
    parity: u32,
}

impl<'a, const D: u32> Producer<'a, D> {
    /// Sends the tiles of all the block's items.
    #[inline(always)]
    pub fn run(
        problem: &'a Problem,
        maps: [TensorMap; 2],
        stages: Stages<D>,
        schedule: RowSchedule,
    ) {
        const { assert!(THREADS == warpgroup::SIZE, "a tile's chunks must be owned by one warpgroup") };
        let (mut producer, taken) =
            (Self { problem, maps, stages, parity: 0 }, shared_array::<u32, 1>());
        if is_leader() {
            maps.iter().for_each(|map| map.acquire());
        }
        grid::wait_for_previous();
        let mut item = RowSchedule::first_item();
        while item < schedule.items {
            let block = schedule.rows::<D>(problem, item);
            // The first are being loaded already, and the loads of the mask would queue behind these.
            if item != RowSchedule::first_item() {
                prefetch_queries::<D>(problem, block);
            }
            item = producer.send_item(block, || take_item(schedule, taken));
        }
    }

    /// Sends the tiles that `block` sees, and returns the next item.
    #[inline(always)]
    fn send_item(&mut self, block: BlockRows, take_item: impl Fn() -> u32) -> u32 {
        let (problem, ends) = (self.problem, block.ends(self.problem));
        let head = [problem.batches_per_kv_batch.quotient(block.batch), block.kv_head];
        let mut key = ends.greatest.next_multiple_of(tile_keys(D));
        // A tile is held back until it is known whether another follows. And its values are then owed for a turn, since
        // the next tile's keys are needed sooner, and have a free stage sooner.
        let (mut held, mut owed) = (None, None);
        loop {
            let next = visible_before::<D>(problem, block, ends, key);
            if held.is_some() || next.is_none() {
                // Rows that see nothing still need their zeros.
                let tile =
                    held.unwrap_or(KvTile { is_masked: true, ..KvTile::new(0, tile_keys(D)) });
                let next_item = next.is_none().then(&take_item);
                self.send(head, Header { tile, next_item }, &mut owed);
                if let Some(next_item) = next_item {
                    self.send_values(head, owed);
                    return next_item;
                }
            }
            (held, key) = (next, next.map_or(0, |tile| tile.first_key));
        }
    }

    /// Sends the keys of a tile and any values that are `owed`, and leaves its own in their place.
    #[inline(always)]
    fn send(&mut self, head: [u32; 2], mut header: Header<D>, owed: &mut Option<u32>) {
        // No warp may fall a lap behind, or it would miss a phase of a barrier.
        PRODUCERS.sync();
        header.tile.stage_start = self.stages.keys.stage() * Stages::<D>::TILE_BYTES;
        let (tile, keys_full) = (header.tile, self.stages.reserve_keys(header, is_leader()));
        let barrier = if tile.is_masked { self.stages.landed } else { keys_full };
        if is_leader() {
            barrier.arrive_expecting(Stages::<D>::TILE_BYTES / if tile.is_masked { 1 } else { 2 });
            copy(barrier, tile.k(), self.maps[0], head, tile.first_key);
        }
        self.send_values(head, owed.take());
        if tile.is_masked {
            self.send_checked_values(head, tile, keys_full);
        } else {
            *owed = Some(tile.first_key);
        }
    }

    #[inline(always)]
    fn send_values(&mut self, head: [u32; 2], first_key: Option<u32>) {
        let Some(first_key) = first_key else { return };
        let stage_start = self.stages.values.stage() * Stages::<D>::TILE_BYTES;
        let (_, full) = self.stages.values.reserve();
        if is_leader() {
            full.arrive_expecting(Stages::<D>::TILE_BYTES / 2);
            let tile = KvTile::<D> { stage_start, ..KvTile::new(0, tile_keys(D)) };
            copy(full, tile.v(), self.maps[1], head, first_key);
        }
    }

    /// The values of a hidden key may be anything, so the consumers get a masked tile only when those have been checked.
    #[inline(always)]
    fn send_checked_values(&mut self, head: [u32; 2], tile: KvTile<D>, keys_full: MBarrier) {
        let (landed, (_, values_full)) = (self.stages.landed, self.stages.values.reserve());
        if is_leader() {
            copy(landed, tile.v(), self.maps[1], head, tile.first_key);
        }
        landed.wait(self.parity);
        self.parity ^= 1;
        tile.move_non_finite_values_to_keys();
        fence_async();
        PRODUCERS.sync();
        if is_leader() {
            keys_full.arrive();
            values_full.arrive();
        }
    }
}

#[inline]
fn is_leader() -> bool {
    thread::thread_idx_x() == 0
}

/// The vote proves to the compiler that lanes agree, and so lets a warp keep its state in uniform registers.
#[inline]
fn any_producer(predicate: bool) -> bool {
    warp::any(PRODUCERS.sync_or(predicate))
}

/// Has TMA fill `tile` with the rows of one `head` from `first_key` on.
#[inline(always)]
fn copy<const D: u32>(
    barrier: MBarrier,
    tile: SharedTile<D>,
    map: TensorMap,
    head: [u32; 2],
    first_key: u32,
) {
    for panel in 0..D / TILE_COLUMNS {
        barrier.copy_tile_of(tile.panel(panel), map, head, first_key, panel * TILE_COLUMNS);
    }
}

/// The leader takes the next item, and tells the others through `taken`.
#[inline(always)]
fn take_item(schedule: RowSchedule, taken: Shared<u32>) -> u32 {
    PRODUCERS.sync();
    if is_leader() {
        taken.store(0_u32, schedule.take_item());
    }
    PRODUCERS.sync();
    warp::shuffle(taken.load(0_u32), 0)
}

/// Has the L2 cache fetch them, since the consumers will load them with nothing else to do meanwhile.
#[inline(always)]
fn prefetch_queries<const D: u32>(problem: &Problem, block: BlockRows) {
    const LINE: u32 = 128;
    let row_bytes = D * if problem.q.is_f16() { size_of::<f16>() } else { size_of::<f32>() } as u32;
    for row in (thread::thread_idx_x()..block.count).step_by(warpgroup::SIZE as usize) {
        let row = problem.q.row::<u8>(block.query(row));
        (0..row_bytes).step_by(LINE as usize).for_each(|byte| row.prefetch(byte));
    }
}

/// The last tile before `key` in which some row of `block` may see a key.
#[inline(always)]
fn visible_before<const D: u32>(
    problem: &Problem,
    block: BlockRows,
    ends: Ends,
    mut key: u32,
) -> Option<KvTile<D>> {
    let keys = tile_keys(D);
    loop {
        key = key.checked_sub(keys)?;
        // A mask that differs from head to head is so rare that it isn't looked through.
        let mut has_biases = problem.mask.is_present();
        if has_biases && problem.mask_heads.get() == 1 {
            let mask = scan_mask(problem, block, key, keys);
            has_biases = any_producer(mask.has_a_bias());
            if has_biases && !any_producer(mask.shows_a_key()) {
                continue;
            }
        }
        return Some(KvTile {
            first_key: key,
            is_masked: has_biases || key + keys > ends.least,
            ..KvTile::new(0, keys)
        });
    }
}

/// This thread's part of the mask of some `keys`. Sixteen threads share the row of a token.
#[inline(always)]
fn scan_mask(problem: &Problem, block: BlockRows, first_key: u32, keys: u32) -> MaskScan {
    const ROW_THREADS: u32 = 16;
    const TOKENS_AT_ONCE: u32 = warpgroup::SIZE / ROW_THREADS;
    /// The loads that a thread has registers for.
    const IN_FLIGHT: usize = 4;
    let (thread, mut scan) = (thread::thread_idx_x(), MaskScan::default());
    let key = first_key + (thread % ROW_THREADS * MaskScan::VECTOR).min(keys - MaskScan::VECTOR);
    let (first, token_bytes) = (block.query(0), problem.mask.strides[2] as usize);
    let last = block.query(block.count - 1).token - first.token;
    let start = problem.mask_row(first).cast::<u8>();
    let row = |token: u32| start.offset(token.min(last) as usize * token_bytes).cast::<f16>();
    let own_tokens = thread / ROW_THREADS..last + 1;

    if !(start.address() | token_bytes).is_multiple_of(16) || key + MaskScan::VECTOR > problem.keys
    {
        let count = problem.keys.saturating_sub(key).min(MaskScan::VECTOR);
        own_tokens
            .step_by(TOKENS_AT_ONCE as usize)
            .for_each(|token| scan.take_singly(row(token).offset(key), count));
        return scan;
    }
    for token in own_tokens.step_by(IN_FLIGHT * TOKENS_AT_ONCE as usize) {
        let rows: [_; IN_FLIGHT] = from_fn(|i| row(token + i as u32 * TOKENS_AT_ONCE));
        rows.iter().for_each(|row| scan.take_vector(row.offset(key)));
        // A load from memory would take longer than the consumers take for a tile.
        rows.iter().for_each(|row| row.prefetch(key.saturating_sub(2 * keys)));
    }
    scan
}
