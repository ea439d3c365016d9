//! Rotary position embedding: each pair of a head's channels turns by `position · frequency`.
//!
//! The angles are f64s, since an f32 would be off by 0.004 at position 100,000. That costs little,
//! because all heads of a token turn alike: a block takes heads of one token, works out each angle
//! once while its loads are under way, and shares the sines and cosines.
//!
//! A thread owns two pieces of a head, and so as many pairs as a piece has values. With vectors, both
//! modes read the same ones:
//!
//! ```text
//!          first half of the head                second half
//!          |t0      |t1      | ...               |t0      |t1      | ...
//! NeoX      abcdefgh                              abcdefgh
//! normal    aabbccdd                              eeffgghh
//! ```

use core::iter::successors;

use simt::approx::sin_cos;
use simt::space::Output;
use simt::thread::{block_dim_x, block_idx_x, sync_threads, thread_idx_x};
use simt::{Parameter, dynamic_shared, fma, grid, kernel};

use super::access::Access;
use super::operand::{Array, Numbers, Repeated};
use super::plan::{Divisor, Plan, Share, Values};

/// The most threads in a block.
pub const MAX_THREADS: u32 = 256;

/// How fast each pair turns.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Frequencies {
    /// From one pair's frequency to the next one's. The first is 1.
    pub ratio: f64,
    /// YaRN multiplies the frequencies by the first up to some pair, and by the second from a later one.
    pub scales: [f64; 2],
    /// The pair at which the scale starts to change.
    pub ramp_start: f64,
    /// The part of the change that each pair from there on makes.
    pub ramp_step: f64,
}

impl Frequencies {
    fn of(self, pair: u32) -> f64 {
        let ramp = ((f64::from(pair) - self.ramp_start) * self.ramp_step).clamp(0.0, 1.0);
        let mut frequency = self.scales[0] + ramp * (self.scales[1] - self.scales[0]);
        let (mut power, mut exponent) = (self.ratio, pair);
        while exponent != 0 {
            frequency *= if exponent % 2 == 1 { power } else { 1.0 };
            (power, exponent) = (power * power, exponent / 2);
        }
        frequency
    }
}

/// What [`rope`] does to a token.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Settings {
    /// In radians for each position.
    pub frequencies: Frequencies,
    /// Optionally, a divisor for each of those.
    pub factors: Numbers,
    /// What the results are multiplied by.
    pub magnitude: f32,
    /// Whether a pair has a channel in each half, rather than two neighbours.
    pub is_neox: u32,
    /// The heads of a token.
    pub heads: u32,
    /// The threads that a head takes: one for every two pieces.
    pub team: Divisor,
}

impl Settings {
    /// The channels of a head that `member` of its team owns.
    fn share<A: Access>(self, member: u32, exists: bool) -> Share<A> {
        let (first, step) = if A::PIECE == 1 && self.is_neox == 0 {
            (2 * member, 1)
        } else {
            (member * A::PIECE as u32, self.team.get() * A::PIECE as u32)
        };
        Share::new(first as usize, step, if exists { step + 1 } else { 0 })
    }

    /// Which pair has this slot in shared memory. The members' `k`th pairs lie side by side, so that
    /// reading them meets no bank conflict.
    fn pair<A: Access>(self, slot: u32) -> u32 {
        let (k, member) = self.team.divide(slot);
        let (k, share) = (k as usize, self.share::<A>(member, true));
        (if self.is_neox != 0 { share.column(k) } else { share.column(2 * k) / 2 }) as u32
    }
}

/// Rotates `x[batch, token, head]` by the i32 `positions[batch, token]`. A row of `plan` is a token,
/// and a block needs two f32s of shared memory for each pair.
#[kernel(max_threads = MAX_THREADS, min_blocks = 4, A in crate::accesses!)]
pub fn rope<A: Access>(
    x: Array,
    positions: Repeated,
    y: Array<Output>,
    plan: Plan,
    settings: Settings,
) {
    grid::allow_next();
    let (team, turns) = (settings.team, dynamic_shared::<f32>());
    let (row, part) = plan.parts.divide(block_idx_x());
    let at @ [_, batch, token] = plan.coordinates(row);
    let (head, member) = team.divide(part * block_dim_x() + thread_idx_x());
    let share = settings.share::<A>(member, head < settings.heads);
    let slots = || {
        successors(Some(thread_idx_x()), |slot| Some(slot + block_dim_x()))
            .take_while(|&slot| slot < team.get() * A::PIECE as u32)
    };
    // A slot holds its pair's frequency until the position is known.
    for slot in slots() {
        turns.cast().store(slot, settings.frequencies.of(settings.pair::<A>(slot)));
    }
    grid::wait_for_previous();

    let position = positions.row(at).bytes.cast::<i32>().load(0_u32);
    let x = x.row([batch, token, head]).fetch(share);
    for slot in slots() {
        let mut frequency: f64 = turns.cast().load(slot);
        if settings.factors.is_present() {
            frequency /= f64::from(settings.factors.float(settings.pair::<A>(slot)));
        }
        let (sin, cos) = sin_cos(f64::from(position) * frequency);
        turns.store_vector(2 * slot, [cos, sin].map(|part| part * settings.magnitude));
    }
    sync_threads();

    let turn = |k: usize| turns.load_vector(2 * (k as u32 * team.get() + member));
    let values = if settings.is_neox != 0 {
        rotate::<A>(x.widen(), turn, |k| [k, k + A::PIECE])
    } else {
        rotate::<A>(x.widen(), turn, |k| [2 * k, 2 * k + 1])
    };
    y.row([batch, token, head]).store(share, values);
}

// ANCHOR: rotate
/// Turns the pairs of two pieces, given each one's cosine and sine and its two places.
fn rotate<A: Access>(
    mut values: Values,
    turn: impl Fn(usize) -> [f32; 2],
    places: impl Fn(usize) -> [usize; 2],
) -> Values {
    for k in 0..A::PIECE {
        let ([cos, sin], [i, j]) = (turn(k), places(k));
        let (a, b) = (values[i], values[j]);
        (values[i], values[j]) = (fma(a, cos, -b * sin), fma(a, sin, b * cos));
    }
    values
}
// ANCHOR_END: rotate
