//! Rotary position embedding: each pair of a head's channels turns by `position · frequency`.
//!
//! The [angles](crate::rotation) are f64s. That costs little,
//! because all heads of a token turn alike: a block takes heads of one token, works out each angle
//! once while its loads are under way, and shares the sines and cosines.
//!
//! A thread owns two vectors of a head, and so as many pairs as a vector has values. With vectors of eight,
//! both modes read the same ones:
//!
//! ```text
//!          first half of the head                second half
//!          |t0      |t1      | ...               |t0      |t1      | ...
//! NeoX      abcdefgh                              abcdefgh
//! normal    aabbccdd                              eeffgghh
//! ```

use core::iter::successors;

use simt::space::Output;
use simt::thread::{block_dim_x, block_idx_x, sync_threads, thread_idx_x};
use simt::{Parameter, dynamic_shared, grid, kernel};

use super::access::Access;
use super::operand::{Array, Broadcast, Numbers};
use super::partition::{Coordinates, ITEMS_PER_THREAD, Items, Partition, Values};
use crate::divisor::Divisor;
use crate::rotation::{Axes, Frequencies, rotation, turn};

/// The most threads in a block.
pub const MAX_THREADS: u32 = 256;

/// An i32 for each axis, batch and token.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Positions(pub Broadcast);

impl Positions {
    #[track_caller]
    fn get(self, at: Coordinates) -> i32 {
        self.0.row(at).bytes.cast().load(0_u32)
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
    /// Which of a token's positions each pair turns by.
    pub axes: Axes,
    /// What the results are multiplied by.
    pub magnitude: f32,
    /// Whether a pair has a channel in each half, rather than two neighbours.
    pub is_neox: u32,
    /// The heads of a token.
    pub heads: u32,
    /// The threads that a head takes: one for every two vectors.
    pub threads_per_head: Divisor,
}

impl Settings {
    /// The channels that a head's `thread` owns, if that head `exists`.
    fn items<A: Access>(self, thread: u32, exists: bool) -> Items<A> {
        let half_head = self.threads_per_head.get() * A::WIDTH as u32;
        // Two scalars can make only one pair, so in the normal mode they must be neighbours.
        let (first, stride) = if A::WIDTH == 1 && self.is_neox == 0 {
            (2 * thread, 1)
        } else {
            (thread * A::WIDTH as u32, half_head)
        };
        let two_vectors = stride + 1;
        Items::new(first as usize, stride, if exists { two_vectors } else { 0 })
    }

    /// The slot in shared memory of a `thread`'s `k`th pair. Those of all threads lie side by side, so
    /// that reading them meets no bank conflict.
    fn slot(self, thread: u32, k: usize) -> u32 {
        k as u32 * self.threads_per_head.get() + thread
    }

    /// Which pair of the head has this [`slot`](Self::slot).
    fn pair<A: Access>(self, slot: u32) -> u32 {
        let (k, thread) = self.threads_per_head.divide(slot);
        let (k, items) = (k as usize, self.items::<A>(thread, true));
        let pair = if self.is_neox != 0 { items.column(k) } else { items.column(2 * k) / 2 };
        pair as u32
    }
}

/// Rotates `x[batch, token, head]` by `positions[batch, token]`. A row of `partition` is a token,
/// and a block needs two f32s of shared memory for each pair.
#[kernel(max_threads = MAX_THREADS, min_blocks = 4, A in crate::accesses!)]
pub fn rope<A: Access>(
    x: Array,
    positions: Positions,
    y: Array<Output>,
    partition: Partition,
    settings: Settings,
) {
    const { assert!(2 * A::WIDTH <= ITEMS_PER_THREAD, "a thread holds two vectors") };
    grid::allow_next();
    let (row, block_in_row) = partition.blocks_per_row.divide(block_idx_x());
    let at @ [_, batch, token] = partition.coordinates(row);
    let thread_in_row = block_in_row * block_dim_x() + thread_idx_x();
    let (head, thread) = settings.threads_per_head.divide(thread_in_row);
    let items = settings.items::<A>(thread, head < settings.heads);

    // A slot holds its pair's frequency until the position is known, and then its cosine and sine.
    let (frequencies, rotations) = (dynamic_shared::<f64>(), dynamic_shared::<f32>());
    let pairs = settings.threads_per_head.get() * A::WIDTH as u32;
    let own_slots = || {
        successors(Some(thread_idx_x()), |slot| Some(slot + block_dim_x()))
            .take_while(|&slot| slot < pairs)
    };
    for slot in own_slots() {
        frequencies.store(slot, settings.frequencies.of(settings.pair::<A>(slot)));
    }
    grid::wait_for_previous();

    let position = positions.get(at);
    let x = x.row([batch, token, head]).fetch(items);
    for slot in own_slots() {
        let mut frequency = frequencies.load(slot);
        if settings.factors.is_present() {
            frequency /= f64::from(settings.factors.float(settings.pair::<A>(slot)));
        }
        let position = match settings.axes.of(settings.pair::<A>(slot)) {
            0 => position,
            axis => positions.get([axis, batch, token]),
        };
        rotations.store_vector(2 * slot, rotation(frequency, position, settings.magnitude));
    }
    sync_threads();

    let rotation = |k: usize| rotations.load_vector(2 * settings.slot(thread, k));
    let values = if settings.is_neox != 0 {
        rotate::<A>(x.widen(), rotation, |k| [k, k + A::WIDTH])
    } else {
        rotate::<A>(x.widen(), rotation, |k| [2 * k, 2 * k + 1])
    };
    y.row([batch, token, head]).store(items, values);
}

/// Turns the pairs of two vectors, given each one's cosine and sine and its two places.
fn rotate<A: Access>(
    mut values: Values,
    rotation: impl Fn(usize) -> [f32; 2],
    places: impl Fn(usize) -> [usize; 2],
) -> Values {
    for k in 0..A::WIDTH {
        let [i, j] = places(k);
        [values[i], values[j]] = turn([values[i], values[j]], rotation(k));
    }
    values
}
