//! What happens to scores between the first matmul and the softmax: above all, the mask.

use compat::f16;
use simt::tensor::{AccumulatorTile, Position};
use simt::{Global, fma, thread, warp};

use super::rows::{Ends, WarpRows, owner_lane};
use super::tile::KvTile;
use super::{Problem, Query};
use crate::formats::Float;

/// The score of a key that a row doesn't see. It replaces the product, which may be NaN for an unused slot.
const HIDDEN: f32 = f32::NEG_INFINITY;

/// What a lane has found in its part of a tile's mask: the bits in which any bias differs from −∞, and from 0.
#[derive(Default)]
pub(super) struct MaskScan {
    unlike_hidden: u32,
    unlike_zero: u32,
}

impl MaskScan {
    /// The biases in a load of 16 bytes.
    pub const VECTOR: u32 = 8;

    /// Looks at that many `biases`, which must be aligned.
    #[inline]
    pub fn take_vector(&mut self, biases: Global<f16>) {
        let pairs: [u32; 4] = biases.cast().load_vector(0_u32);
        pairs.iter().for_each(|&pair| self.take_pair(pair));
    }

    /// Looks at `count` of them, wherever they lie.
    #[inline]
    pub fn take_singly(&mut self, biases: Global<f16>, count: u32) {
        (0..count).for_each(|key| self.take_pair(twice(biases.load(key))));
    }

    #[inline]
    fn take_pair(&mut self, pair: u32) {
        self.unlike_hidden |= pair ^ twice(f16::NEG_INFINITY);
        self.unlike_zero |= pair;
    }

    /// Whether it has anything but −∞.
    #[inline]
    pub fn shows_a_key(&self) -> bool {
        self.unlike_hidden != 0
    }

    /// Whether it has anything but 0.
    #[inline]
    pub fn has_a_bias(&self) -> bool {
        self.unlike_zero != 0
    }
}

#[inline]
fn twice(bias: f16) -> u32 {
    u32::from(bias.to_bits()) * 0x1_0001
}

impl<const M_TILES: usize> WarpRows<M_TILES> {
    /// Whether the scores of `tile` need [`adjust`](Self::adjust), as most don't.
    pub fn must_adjust<const D: u32>(&self, problem: &Problem, tile: &KvTile<D>) -> bool {
        tile.is_masked | self.has_scaled_queries | (problem.soft_cap != 0.0)
    }

    /// Both of those, for the first M tile.
    #[inline(always)]
    pub fn adjust_if_needed<const D: u32, const FRAGMENTS: usize>(
        &self,
        problem: &Problem,
        tile: &KvTile<D>,
        scores: &mut AccumulatorTile<FRAGMENTS>,
    ) {
        if self.must_adjust(problem, tile) {
            self.adjust(problem, tile, 0, scores);
        }
    }

    /// Undoes any scaling of an M tile's queries in its `scores`, applies the soft cap and the mask, and
    /// hides the keys past each row's end.
    #[inline(always)]
    pub fn adjust<const D: u32, const FRAGMENTS: usize>(
        &self,
        problem: &Problem,
        tile: &KvTile<D>,
        m_tile: usize,
        scores: &mut AccumulatorTile<FRAGMENTS>,
    ) {
        for half in 0..2 {
            if self.has_scaled_queries {
                let divisor = warp::shuffle(self.query_divisor, owner_lane(m_tile, half));
                scores.update_row(half, |_, score| score * divisor);
            }
            if problem.soft_cap != 0.0 {
                scores.update_row(half, |_, score| problem.capped(score));
            }
        }
        if tile.is_masked {
            for half in 0..2 {
                self.mask_row(problem, tile.first_key, m_tile, half, scores);
            }
        }
    }

    /// Masks this lane's row in one `half` of an M tile, whose `scores` are for the keys from `first_key` on.
    #[inline(always)]
    fn mask_row<const FRAGMENTS: usize>(
        &self,
        problem: &Problem,
        first_key: u32,
        m_tile: usize,
        half: usize,
        scores: &mut AccumulatorTile<FRAGMENTS>,
    ) {
        let owner = owner_lane(m_tile, half);
        // Counted from the lane's own first key, each score's key is a constant.
        let lane_key = first_key + Position::first_column();
        let end = warp::shuffle(self.end, owner).max(0) as u32;
        let keys_to_end = end.saturating_sub(lane_key);
        let is_before_end = |at: Position| at.column_offset() < keys_to_end;
        if !problem.mask.is_present() {
            return scores
                .update_row(half, |at, score| if is_before_end(at) { score } else { HIDDEN });
        }

        // Through a shuffle, the compiler can't see that a part of the address could be worked out early, and kept in registers.
        let query = Query { batch: warp::shuffle(self.own.batch, owner), ..self.query_of(owner) };
        let (mask, slope) = (problem.mask_row(query).offset(lane_key), problem.slope(query.head));
        // There are registers for the loads of only some fragments to be under way together.
        let at_once = if FRAGMENTS <= 8 { FRAGMENTS } else { 2 };
        for first in (0..FRAGMENTS).step_by(at_once) {
            let positions = (0..2 * at_once).map(|i| Position {
                fragment: first + i / 2,
                half,
                element: i % 2,
            });
            let mut biases = [[f16::NEG_INFINITY; 2]; FRAGMENTS];
            for at in positions.clone() {
                if is_before_end(at) {
                    biases[at.fragment][at.element] = mask.load(at.column_offset());
                }
            }
            for at in positions {
                scores[at] = match biases[at.fragment][at.element].widen() {
                    HIDDEN => HIDDEN,
                    bias => fma(slope, bias, scores[at]),
                };
            }
        }
    }

    /// The block goes on from `tile` until some row sees a key, or the keys end, and finds out whether that tile is masked.
    pub(super) fn first_visible<const D: u32>(
        &self,
        problem: &Problem,
        ends: Ends,
        mut tile: KvTile<D>,
    ) -> KvTile<D> {
        let mut has_biases = false;
        while problem.mask.is_present() && tile.first_key < ends.greatest {
            let mask = self.scan_mask(problem, &tile);
            if any_thread(mask.shows_a_key()) {
                has_biases = any_thread(mask.has_a_bias());
                break;
            }
            tile = tile.next();
        }
        let crosses_an_end = tile.first_key + tile.keys > ends.least;
        KvTile { is_masked: has_biases || crosses_an_end, ..tile }
    }

    /// Looks through the mask of this lane's own row in `tile`. If two lanes own a row, each takes half.
    fn scan_mask<const D: u32>(&self, problem: &Problem, tile: &KvTile<D>) -> MaskScan {
        let lane_keys = tile.keys / (warp::SIZE / Self::COUNT);
        let first_key = tile.first_key + warp::lane_id() / Self::COUNT * lane_keys;
        let mask = problem.mask_row(self.own).offset(first_key);

        let mut scan = MaskScan::default();
        if mask.address().is_multiple_of(16) && first_key + lane_keys <= problem.keys {
            for vector in 0..lane_keys / MaskScan::VECTOR {
                scan.take_vector(mask.offset(vector * MaskScan::VECTOR));
            }
        } else {
            scan.take_singly(mask, lane_keys.min(problem.keys.saturating_sub(first_key)));
        }
        scan
    }
}

/// Whether `predicate` holds anywhere in the block. The vote proves to the compiler that lanes agree.
#[inline]
pub(super) fn any_thread(predicate: bool) -> bool {
    warp::any(thread::sync_threads_or(predicate))
}
