//! A warp's tiles of keys and values, one after another through its own shared memory.
//!
//! A warp has only one tile at a time: while that is on its way, the block's other warps multiply. But it looks at the mask
//! and the index a tile ahead, so that a load can start the moment there is room for it.
//!
//! Rows are copied as they are, whatever their type. Those that aren't f16s are then decoded where they have landed.

use core::array::from_fn;

use compat::f16;
use simt::tensor::Position;
use simt::{Global, Half2, Shared, async_copy, warp};

use super::new_tokens::{MOST, NewTokens};
use super::pitch;
use crate::attention::Problem;
use crate::attention::rows::BlockRows;
use crate::attention::source::AnyCache;
use crate::attention::source::encoding::{self, BLOCK};
use crate::attention::tile::{CHUNK_COLUMNS, move_non_finite, zero_or_nan};
use crate::bad_index::BadIndex;
use crate::formats::Float;
use crate::formats::kind::Kind;

/// The keys in a tile: the K of one `mma`.
pub const TILE_KEYS: u32 = 16;
/// The keys that a lane has scores for.
pub const LANE_KEYS: usize = 4;
/// What a lane copies at a time.
const CHUNK_BYTES: u32 = 16;
/// The lanes that copy a row together.
const ROW_LANES: u32 = 8;
const NO_TOKEN: u32 = u32::MAX;

/// An f16 of the mask, in a register of its own. To pack several into one, a lane would have to wait for their loads.
#[derive(Clone, Copy, PartialEq)]
pub struct Bias(u32);

impl Bias {
    const NONE: Self = Self(0);
    /// It hides its key.
    pub const HIDDEN: Self = Self(f16::NEG_INFINITY.to_bits() as u32);

    /// Its number.
    pub fn widen(self) -> f32 {
        f16::from_bits(self.0 as u16).widen()
    }
}

/// What a lane knows of a tile. Lane `i` is for key `i`, and lane `16 + i` for its value.
#[derive(Clone, Copy)]
pub struct Tile<const HALVES: usize> {
    /// What is added to this lane's scores, for each of its queries.
    pub biases: [[Bias; LANE_KEYS]; HALVES],
    /// The row of the cache that has its key. Until the tile is started, that is as the index says.
    row: i32,
    /// The new token that stands for its key or its value, if any does.
    replacement: u32,
}

/// Yields the tiles of which some query sees a key. The whole warp must make each call together.
pub struct Tiles<'a, const D: u32, const HALVES: usize> {
    problem: &'a Problem,
    caches: [&'a AnyCache; 2],
    /// Where the head starts in each.
    first_rows: [Global<u8>; 2],
    kv_batch: u32,
    memory: Shared<u8>,
    /// The mask's rows for this lane's queries, and where their keys end.
    masks: [Global<f16>; HALVES],
    ends: [u32; HALVES],
    /// Where they end for all queries.
    end: u32,
    /// The tile that comes next, unless it turns out to be hidden.
    ahead: Tile<HALVES>,
    first_key: u32,
    /// The keys from one of the warp's tiles to the next.
    stride: u32,
}

impl<'a, const D: u32, const HALVES: usize> Tiles<'a, D, HALVES> {
    /// For a warp with this `memory`.
    #[inline(always)]
    pub fn new(
        problem: &'a Problem,
        caches: [&'a AnyCache; 2],
        block: BlockRows,
        memory: Shared<u8>,
    ) -> Self {
        const { assert!(TILE_KEYS == MOST, "the same lanes know of rows and of new tokens") };
        let queries: [_; HALVES] = from_fn(|half| block.query(Position::row_in_half(half)));
        let ends = queries.map(|query| problem.end(query.batch, query.token));
        let kv_batch = problem.batches_per_kv_batch.quotient(block.batch);
        Self {
            problem,
            caches,
            first_rows: caches.map(|cache| cache.bytes.row(kv_batch, block.kv_head, 0)),
            kv_batch,
            memory,
            masks: queries.map(|query| problem.mask_row(query).offset(Position::first_column())),
            ends,
            end: warp::greatest(ends[0].max(ends[HALVES - 1])),
            ahead: Tile { biases: [[Bias::NONE; _]; _], row: 0, replacement: NO_TOKEN },
            first_key: 0,
            stride: 0,
        }
    }

    /// No query of the block sees a key from this one on.
    pub fn end(&self) -> u32 {
        self.end
    }

    /// Where a tile's keys are, and then its values.
    pub fn memory(&self) -> Shared<u8> {
        self.memory
    }

    /// Has the warp take the tiles that are `stride` apart from the `first` on.
    #[inline(always)]
    pub fn take(&mut self, first: u32, stride: u32) {
        self.stride = stride * TILE_KEYS;
        self.look_at(first * TILE_KEYS);
    }

    /// Starts to load the mask and the index of the tile from `first_key` on.
    #[inline(always)]
    fn look_at(&mut self, first_key: u32) {
        self.first_key = first_key;
        if first_key >= self.end {
            return;
        }
        // Keys past the last repeat it.
        let (key, index) = (
            (first_key + warp::lane_id() % TILE_KEYS).min(self.end - 1),
            self.caches[0].index.numbers,
        );
        self.ahead.row =
            if index.is_present() { index.row(self.kv_batch, 0, 0).load(key) } else { key as i32 };
        for half in 0..HALVES {
            let keys_left = self.ends[half].saturating_sub(first_key + Position::first_column());
            self.ahead.biases[half] = from_fn(|i| {
                let offset = (i / 2 * 8 + i % 2) as u32;
                let bias = if offset < keys_left { Bias::NONE } else { Bias::HIDDEN };
                let is_masked = offset < keys_left && self.problem.mask.is_present();
                if is_masked {
                    Bias(self.masks[half].offset(first_key).load(offset).to_bits().into())
                } else {
                    bias
                }
            });
        }
    }

    /// Starts to load the next tile that isn't hidden, given each lane's [row](NewTokens::row_of) of the `new` tokens. The
    /// one before must be done with.
    #[inline(always)]
    pub fn start_next(&mut self, new: &NewTokens, new_row: u32) -> Option<Tile<HALVES>> {
        warp::sync_warp();
        while self.first_key < self.end {
            let mut tile = self.ahead;
            let is_visible = warp::any(!tile.all(|bias| bias == Bias::HIDDEN));
            if is_visible {
                tile.row = self.checked(tile.row);
                tile.replacement = self.find_replacement(new, new_row, tile.row);
                self.start_copies(&tile);
            }
            self.look_at(self.first_key + self.stride);
            if is_visible {
                return Some(tile);
            }
        }
        None
    }

    /// An index that names no row gets the nearest.
    #[inline(always)]
    fn checked(&self, row: i32) -> i32 {
        let index = self.caches[0].index;
        if row >= index.cache_rows as i32 {
            BadIndex { purpose: BadIndex::READ, index: row.into(), rows: index.cache_rows }
                .report(index.status);
        }
        row.max(0).min(index.cache_rows as i32 - 1)
    }

    #[inline(always)]
    fn find_replacement(&self, new: &NewTokens, new_row: u32, row: i32) -> u32 {
        let in_the_table = new.first_row + self.kv_batch * new.rows_per_batch + row as u32;
        let (mut found, mut token) = (NO_TOKEN, 0);
        while token < new.count {
            if warp::shuffle(new_row, warp::lane_id() / MOST * MOST + token) == in_the_table {
                found = token;
            }
            token += 1;
        }
        found
    }

    /// Where a `row` of the keys (0) or of the values (1) starts.
    #[inline(always)]
    fn source(&self, which: usize, row: i32) -> Global<u8> {
        let row_bytes = self.caches[which].bytes.strides[2] as u32;
        self.first_rows[which].offset(row as u32 as usize * row_bytes as usize)
    }

    /// A quantized row may start anywhere, so it is copied with what shares its first and last 16 bytes.
    #[inline(always)]
    fn start_copies(&self, tile: &Tile<HALVES>) {
        const ROWS_AT_ONCE: u32 = warp::SIZE / ROW_LANES;
        let lane = lane_afresh();
        let (first_key, own_byte) = (lane / ROW_LANES, lane % ROW_LANES * CHUNK_BYTES);
        let replaced = warp::ballot(tile.replacement != NO_TOKEN) >> first_key;
        let ours = self.memory.offset(first_key * pitch(D) + own_byte);
        for pass in 0..TILE_KEYS / ROWS_AT_ONCE {
            let row = warp::shuffle(tile.row, first_key + pass * ROWS_AT_ONCE);
            for which in 0..2 {
                let (source, rows_before) =
                    (self.source(which, row), which as u32 * TILE_KEYS + pass * ROWS_AT_ONCE);
                let leading = source.address() as u32 % CHUNK_BYTES;
                let bytes = if replaced >> rows_before & 1 == 0 {
                    leading + self.caches[which].row_bytes
                } else {
                    0
                };
                let source = source.offset((own_byte as usize).wrapping_sub(leading as usize));
                for round in 0..(2 * D).div_ceil(ROW_LANES * CHUNK_BYTES) {
                    let offset = round * ROW_LANES * CHUNK_BYTES;
                    if own_byte + offset < bytes {
                        async_copy::start(
                            ours.offset(rows_before * pitch(D) + offset),
                            source.offset(offset),
                        );
                    }
                }
            }
        }
        async_copy::commit();
    }

    /// Waits until the `tile` is there as f16s. `new_row(which, token)` has the keys and the values of the new tokens.
    #[inline(always)]
    pub fn wait(&self, tile: &Tile<HALVES>, new_row: impl Fn(u32, u32) -> Shared<f16>) {
        let mut replaced = warp::ballot(tile.replacement != NO_TOKEN);
        while replaced != 0 {
            let lane = replaced.trailing_zeros();
            let source = new_row(lane / TILE_KEYS, warp::shuffle(tile.replacement, lane));
            if warp::lane_id() < D / CHUNK_COLUMNS {
                let chunk: [u32; 4] = source.cast().load_vector(4 * warp::lane_id());
                self.memory.offset(lane * pitch(D)).cast().store_vector(4 * warp::lane_id(), chunk);
            }
            replaced &= replaced - 1;
        }
        async_copy::wait::<0>();
        warp::sync_warp();
        if self.caches.iter().any(|cache| cache.kind != Kind::F16) {
            self.decode(tile);
        }
        if warp::any(!tile.all(|bias| bias != Bias::HIDDEN)) {
            self.move_non_finite_values_to_keys();
        }
    }

    /// A lane takes a block of 32 values. The warp has whole rows at a time, so that it can write over them.
    #[inline(always)]
    fn decode(&self, tile: &Tile<HALVES>) {
        let rows_at_once = warp::SIZE / D.div_ceil(BLOCK).next_power_of_two();
        let (lane, [k, v]) = (lane_afresh(), self.caches);
        let block = lane / rows_at_once;
        let mut rows_before = if k.kind == Kind::F16 { TILE_KEYS } else { 0 };
        while rows_before < if v.kind == Kind::F16 { TILE_KEYS } else { 2 * TILE_KEYS } {
            let number = rows_before + lane % rows_at_once;
            let row = warp::shuffle(tile.row, number);
            let (kind, source) = if rows_before < TILE_KEYS {
                (k.kind, self.source(0, row))
            } else {
                (v.kind, self.source(1, row))
            };
            let ours = self.memory.offset(number * pitch(D));
            let bytes = ours.offset(source.address() as u32 % CHUNK_BYTES);
            let chunks = encoding::block(kind, bytes, D, block.min((D - 1) / BLOCK));
            warp::sync_warp();
            for chunk in 0..chunks.len() {
                let column = block * BLOCK + chunk as u32 * CHUNK_COLUMNS;
                if D.is_power_of_two() || column < D {
                    ours.cast::<f16>().offset(column).cast().store_vector(0_u32, chunks[chunk]);
                }
            }
            rows_before += rows_at_once;
        }
        warp::sync_warp();
    }

    /// Two lanes look through each value.
    #[inline(always)]
    fn move_non_finite_values_to_keys(&self) {
        let lane = lane_afresh();
        let (key, half) = (lane % TILE_KEYS, lane / TILE_KEYS);
        let of_key = |i: u32| {
            self.memory.offset(key * pitch(D) + half * D).offset(i * CHUNK_BYTES).cast::<Half2>()
        };
        let of_value = |i: u32| of_key(i).cast::<u8>().offset(TILE_KEYS * pitch(D)).cast::<Half2>();
        let (chunks, zero) = (0..D / CHUNK_BYTES, Half2::splat(0.0));
        if chunks
            .clone()
            .fold(zero, |so_far, i| zero_or_nan(of_value(i).load_vector(0_u32), so_far))
            != zero
        {
            chunks.for_each(|i| move_non_finite(of_value(i), of_key(i)));
        }
        warp::sync_warp();
    }
}

/// The lane's number, by way of a shuffle, which the compiler can't see through. Otherwise it would work out every address
/// before the mainloop, and have no registers to keep them in.
pub(super) fn lane_afresh() -> u32 {
    warp::shuffle_xor(warp::lane_id(), 0)
}

impl<const HALVES: usize> Tile<HALVES> {
    /// Whether each of this lane's biases passes the `test`.
    #[inline(always)]
    fn all(&self, test: impl Fn(Bias) -> bool) -> bool {
        self.biases.as_flattened().iter().fold(true, |all, &bias| all & test(bias))
    }
}
