//! Where a warp's accumulators go: to `y`, or to a slot of partial sums.

use core::array::from_fn;

use simt::tensor::Accumulator;
use simt::{Global, GlobalMut, warp};

use super::schedule::Piece;
use super::{OCTET, Schedule};
use crate::layout::GROUP_ROWS;
use crate::problem::Problem;

/// The outputs of one group of a tile.
#[derive(Clone, Copy)]
pub struct Outputs {
    pub y: GlobalMut<f32>,
    pub factors: Global<f32>,
    pub problem: Problem,
    pub schedule: Schedule,
    /// The group's number in its tile.
    pub group: u32,
}

impl Outputs {
    /// Whether any of octet `octet` of `tile` is inside `y`.
    pub fn exist(self, tile: u32, octet: u32) -> bool {
        self.first_row(tile) < self.problem.n
            && self.first_token(tile) + octet * OCTET < self.problem.m
    }

    /// The f32 at which this lane's accumulator for `octet` lies in `slot`: `[slot][group][octet][lane]`.
    pub fn partial_index(self, slot: u32, octet: u32) -> u32 {
        4 * (((slot * self.schedule.groups + self.group) * self.schedule.octets + octet)
            * warp::SIZE
            + warp::lane_id())
    }

    /// Stores what this warp has summed over `piece`.
    pub fn store_piece<const OCTETS: usize>(
        self,
        piece: &Piece,
        partials: GlobalMut<f32>,
        sums: &[Accumulator; OCTETS],
    ) {
        let Some(slot) = self.schedule.own_slot(piece.tile) else {
            return self.store(piece.tile, 0, sums, |octet| self.factors(piece.tile, octet));
        };
        let ours = partials.offset(self.partial_index(slot, 0));
        for octet in 0..OCTETS {
            if self.exist(piece.tile, octet as u32) {
                ours.store_vector(4 * warp::SIZE * octet as u32, sums[octet]);
            }
        }
    }

    /// What undoes the scaling of this lane's two tokens in `octet`. There is room for every token of
    /// a tile, so the load need not wait for a test.
    pub fn factors(self, tile: u32, octet: u32) -> [f32; 2] {
        self.factors
            .offset(self.first_token(tile) + warp::lane_id() % 4 * 2)
            .load_vector(octet * OCTET)
    }

    /// Stores finished sums from `first_octet` of `tile` on, each times its `factors`.
    pub fn store<const OCTETS: usize>(
        self,
        tile: u32,
        first_octet: u32,
        sums: &[Accumulator; OCTETS],
        factors: impl Fn(u32) -> [f32; 2],
    ) {
        let Self { problem, .. } = self;
        let row = self.first_row(tile) + warp::lane_id() / 4;
        let token = self.first_token(tile) + first_octet * OCTET + warp::lane_id() % 4 * 2;
        if row >= problem.n {
            return;
        }
        let mut y = self.y.offset(token as usize * problem.y_stride as usize + row as usize);
        let scaled: [Accumulator; OCTETS] = from_fn(|octet| {
            let factors = factors(octet as u32);
            from_fn(|i| sums[octet][i] * factors[i % 2])
        });
        let stride = problem.y_stride as usize;
        for octet in 0..OCTETS {
            for i in 0..2 {
                if token + octet as u32 * OCTET + (i as u32) < problem.m {
                    y.offset(i * stride).store(0_u32, scaled[octet][i]);
                    y.offset(i * stride).store(8_u32, scaled[octet][2 + i]);
                }
            }
            y = y.offset(OCTET as usize * stride);
        }
    }

    fn first_row(self, tile: u32) -> u32 {
        (self.schedule.first_group(tile) + self.group) * GROUP_ROWS
    }

    fn first_token(self, tile: u32) -> u32 {
        self.schedule.token_tile(tile) * self.schedule.octets * OCTET
    }
}
