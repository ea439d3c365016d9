//! Where a warp's accumulators go: to `y`, or to a slot of partial sums.

use core::array::from_fn;

use simt::tensor::Accumulator;
use simt::{Global, GlobalMut, warp};

use super::{OCTET, Schedule};
use crate::layout::GROUP_ROWS;
use crate::output::Output;

/// The outputs of one group of one tile.
#[derive(Clone, Copy)]
pub struct Outputs {
    /// Where whole sums go.
    pub y: Output,
    /// The slots, as `[slot][band][group][octet][lane]`.
    pub partials: GlobalMut<Accumulator>,
    /// That of the tile's band.
    pub schedule: Schedule,
    /// The tile's number in its band.
    pub tile: u32,
    /// The group's number in its tile.
    pub group: u32,
}

impl Outputs {
    /// Whether any of octet `octet` is inside `y`.
    pub fn exist(self, octet: u32) -> bool {
        self.first_row() < self.y.rows && self.first_token() + octet * OCTET < self.y.tokens
    }

    /// Stores what this warp has summed over its piece of the tile.
    pub fn store_piece<const OCTETS: usize>(
        self,
        sums: &[Accumulator; OCTETS],
        factors: impl Fn(u32) -> [f32; 2],
    ) {
        let Some(slot) = self.schedule.own_slot(self.tile) else {
            return self.store(0, sums, factors);
        };
        for octet in 0..OCTETS {
            if self.exist(octet as u32) {
                self.partial(slot).store_vector(4 * warp::SIZE * octet as u32, sums[octet]);
            }
        }
    }

    /// The sum of a split tile's pieces, in the order of their slots: so the bits are the same each time.
    pub fn add_up(self, octet: u32) -> Accumulator {
        /// The loads that a lane has under way at once.
        const BATCH: usize = 8;
        let (mut slots, mut total) = (self.schedule.slots(self.tile), [0.0; 4]);
        while !slots.is_empty() {
            let load = |slot: u32| {
                if slot < slots.end {
                    self.partial(slot).load_vector(4 * warp::SIZE * octet)
                } else {
                    [0.0; 4]
                }
            };
            let pieces: [Accumulator; BATCH] = from_fn(|i| load(slots.start + i as u32));
            total = pieces.iter().fold(total, |total, piece| from_fn(|i| total[i] + piece[i]));
            slots.start += BATCH as u32;
        }
        total
    }

    /// Of `factors`, those of this lane's two tokens in `octet`. There must be room for every token of a
    /// tile, so that the load need not wait for a test.
    pub fn factors(self, factors: Global<f32>, octet: u32) -> [f32; 2] {
        factors.offset(self.first_token() + warp::lane_id() % 4 * 2).load_vector(octet * OCTET)
    }

    /// Stores whole sums from `first_octet` on, each times its `factors`.
    pub fn store<const OCTETS: usize>(
        self,
        first_octet: u32,
        sums: &[Accumulator; OCTETS],
        factors: impl Fn(u32) -> [f32; 2],
    ) {
        let scaled: [Accumulator; OCTETS] = from_fn(|octet| {
            let factors = factors(octet as u32);
            from_fn(|i| sums[octet][i] * factors[i % 2])
        });
        let row = self.first_row() + warp::lane_id() / 4;
        let token = self.first_token() + first_octet * OCTET + warp::lane_id() % 4 * 2;
        let place = |first: usize, i: usize| {
            (token + (first + i / 4) as u32 * OCTET + i as u32 % 2, row + i as u32 / 2 % 2 * 8)
        };
        // Four octets at a time have many loads under way, and yet leave registers for them.
        let (batches, rest) = scaled.as_flattened().as_chunks::<16>();
        for batch in 0..batches.len() {
            self.y.store_all(batches[batch], |i| place(4 * batch, i));
        }
        for octet in OCTETS - rest.len() / 4..OCTETS {
            self.y.store_all(scaled[octet], |i| place(octet, i));
        }
    }

    /// This lane's first accumulator in `slot`.
    fn partial(self, slot: u32) -> GlobalMut<f32> {
        let Schedule { bands, band, groups, octets, .. } = self.schedule;
        let group = (slot * bands + band) * groups + self.group;
        self.partials.offset(group * octets * warp::SIZE + warp::lane_id()).cast()
    }

    fn first_row(self) -> u32 {
        (self.schedule.first_group(self.tile) + self.group) * GROUP_ROWS
    }

    fn first_token(self) -> u32 {
        self.schedule.token_tile(self.tile) * self.schedule.octets * OCTET
    }
}
