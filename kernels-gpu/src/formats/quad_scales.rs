//! A super-block's scales, worked out once for the four lanes that share a row.
//!
//! Those lanes have a word each of every sub-block, and so would all unpack the same scales, which for a K-quant
//! is a quarter of the decoding. Instead each does a quarter of the pairs, and a shuffle hands them round.

use simt::{Half2, Shared, byte_perm, warp};

use super::fragments::{PairRows, unpack_rows};
use super::{Format, PAIR, SUPER_BLOCK_PAIRS, halves, pairs_in_block};

/// The lanes that share a row.
const QUAD: u32 = 4;
const MOST_TURNS: usize = (SUPER_BLOCK_PAIRS / QUAD) as usize;

/// What this lane has worked out in each turn, for its two rows. A word has both sub-blocks of a pair.
#[derive(Clone, Copy, Default)]
pub struct QuadScales {
    scales: [[u32; 2]; MOST_TURNS],
    mins: [[u32; 2]; MOST_TURNS],
}

/// A block of 32 has one scale, which is as cheap to load as to shuffle.
const fn is_worth_it<F: Format>() -> bool {
    pairs_in_block::<F>() == SUPER_BLOCK_PAIRS
}

/// How many neighbouring pairs have the same two scales: where a scale is for 32 values, a pair has half of each of two.
fn pairs_alike<F: Format>() -> u32 {
    let halves_of_two = F::SCALE_VALUES == PAIR && F::sub_blocks(0) == [0, 2];
    if halves_of_two { 2 } else { 1 }
}

impl QuadScales {
    /// For the super-block at `step`.
    pub(super) fn work_out<F: Format>(step: Shared<u8>) -> Self {
        let mut own = Self::default();
        let turns = if is_worth_it::<F>() { MOST_TURNS / pairs_alike::<F>() as usize } else { 0 };
        for turn in 0..turns {
            let pair = (turn as u32 * QUAD + warp::lane_id() % QUAD) * pairs_alike::<F>();
            let rows = unpack_rows::<F>(step, pair);
            own.scales[turn] = rows.map(|[first, second]| join(first.scale, second.scale));
            own.mins[turn] = rows.map(|[first, second]| join(first.min, second.min));
        }
        own
    }

    /// Hands round those of `chunk`. The result gives its first (0) or second (1) pair its scales, so that its own go unused.
    pub(super) fn hand_round<F: Format>(self, chunk: u32) -> impl Fn(u32, &mut PairRows) {
        let of_pair = |pair: u32| {
            let index = (2 * chunk + pair) / pairs_alike::<F>();
            let (turn, lane) = ((index / QUAD) as usize, index % QUAD);
            let shuffle = |words: [u32; 2]| words.map(|word| warp::shuffle_in_quad(word, lane));
            (shuffle(self.scales[turn]), F::HAS_MIN.then(|| shuffle(self.mins[turn])))
        };
        let of_pairs = is_worth_it::<F>().then(|| {
            let first = of_pair(0);
            [first, if pairs_alike::<F>() == 2 { first } else { of_pair(1) }]
        });
        move |pair, rows| {
            let Some((scales, mins)) = of_pairs.map(|both| both[pair as usize]) else { return };
            for row in 0..2 {
                for which in 0..2 {
                    let sub_block = &mut rows[row][which];
                    sub_block.scale = split(scales[row])[which];
                    sub_block.min = mins.map_or(sub_block.min, |mins| split(mins[row])[which]);
                }
            }
        }
    }
}

#[inline]
fn join(first: Half2, second: Half2) -> u32 {
    const LOW_HALVES: u32 = 0x5410;
    byte_perm(first.0, second.0, LOW_HALVES)
}

#[inline]
fn split(both: u32) -> [Half2; 2] {
    halves(both).map(Half2::twice)
}
