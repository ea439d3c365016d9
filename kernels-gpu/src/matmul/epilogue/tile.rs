//! Where a warp's accumulators go: to `y`, or to a slot of partial sums.

use core::array::from_fn;

use simt::tensor::Accumulator;
use simt::{Global, GlobalMut, Parameter, warp};

use crate::formats::Float;
use crate::formats::fragments::OCTET;
use crate::formats::kind::with_float;
use crate::formats::layout::GROUP_ROWS;
use crate::matmul::epilogue::Output;
use crate::matmul::schedule::stream_k::Schedule;

/// What sums are multiplied by, to undo the scaling of their operands.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Factors {
    /// One for each token of each tile, so that a load need not wait for a test.
    pub of_tokens: Global<f32>,
    /// That of all tokens, if they have none of their own.
    pub common: f32,
}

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
        if let Some(slot) = self.schedule.own_slot(self.tile) {
            for octet in 0..OCTETS {
                if self.exist(octet as u32) {
                    self.partial(slot).store_vector(4 * warp::SIZE * octet as u32, sums[octet]);
                }
            }
        } else {
            self.store(0, sums, factors);
        }
        // The edges made lanes go different ways. Once the compiler knows that they are together again, it
        // can keep the next tile's counters in the warp's uniform registers.
        warp::sync_warp();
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

    /// Finds, among `factors`, those of this lane's two tokens in an octet.
    ///
    /// A closure written in a kernel would have a type for each format, and so would all that it is passed to.
    pub fn factors(self, factors: Factors) -> impl Fn(u32) -> [f32; 2] {
        move |octet| {
            if factors.of_tokens.address() == 0 {
                return [factors.common; 2];
            }
            let first_token = self.first_token() + warp::lane_id() % 4 * 2;
            factors.of_tokens.offset(first_token).load_vector(octet * OCTET)
        }
    }

    /// Stores whole sums from `first_octet` on, each times its `factors`.
    pub fn store<const OCTETS: usize>(
        self,
        first_octet: u32,
        sums: &[Accumulator; OCTETS],
        factors: impl Fn(u32) -> [f32; 2],
    ) {
        let finished = |octet: u32, sums: Accumulator| {
            let factors = factors(octet);
            into_one_row(from_fn(|i| sums[i] * factors[i % 2]))
        };
        let row = self.first_row() + warp::lane_id() / 4 + warp::lane_id() % 2 * 8;
        let token = self.first_token() + first_octet * OCTET + warp::lane_id() % 4 / 2 * 4;
        let store_octet = |octet: u32, sums: Accumulator| {
            let place = |i| (token + octet * OCTET + i as u32, row as usize);
            self.y.store_all(finished(octet, sums), place);
        };
        if OCTETS == 1 {
            store_octet(0, sums[0]);
        } else if self.y.is_bare() {
            let sums = from_fn(|octet| finished(octet as u32, sums[octet]));
            with_float!(self.y.y.kind, T => self.store_bare::<T, OCTETS>(token, row, &sums));
        } else {
            // Unrolled, all that an output may need would be several times the size of the kernel. But a
            // register can't be chosen at run time: so each turn takes the first octet, and rotates the array.
            let mut sums = *sums;
            for octet in 0..self.schedule.octets {
                store_octet(octet, sums[0]);
                sums = from_fn(|octet| sums[(octet + 1) % OCTETS]);
            }
        }
    }

    /// For sums that only need storing, of which the first is that of `token` and `row`.
    fn store_bare<T: Float, const OCTETS: usize>(
        self,
        token: u32,
        row: u32,
        sums: &[Accumulator; OCTETS],
    ) {
        let Output { y, tokens, rows, .. } = self.y;
        let (mut first, stride) = (y.at::<T>((token, row as usize)), y.stride as usize);
        let tokens_left = if row < rows { tokens.saturating_sub(token) } else { 0 };
        for octet in 0..OCTETS {
            for i in 0..4 {
                if (octet * OCTET as usize + i) < tokens_left as usize {
                    first.store(i * stride, T::narrow(sums[octet][i]));
                }
            }
            first = first.offset(OCTET as usize * stride);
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

/// Neighbouring lanes trade, so that each has four tokens of one row: the even lane the upper row.
///
/// A store then covers all 16 rows of two tokens, and not 8 rows of four. That is half as many pieces
/// of memory, and with 16-bit outputs it makes them whole sectors, which L2 takes much faster.
fn into_one_row([a, b, c, d]: Accumulator) -> [f32; 4] {
    let is_even = warp::lane_id().is_multiple_of(2);
    let [e, f] = if is_even { [c, d] } else { [a, b] }.map(|given| warp::shuffle_xor(given, 1));
    if is_even { [a, b, e, f] } else { [e, f, c, d] }
}
