//! Chooses each token's experts from the router's logits, and weighs them. That is up to ten tiny ops, as one launch.
//!
//! A warp owns a token. It keeps the experts' scores and their [ranks](rank) in shared memory, and takes the best
//! that is left once for each choice.

use core::array::from_fn;

use simt::approx::{exp, sigmoid};
use simt::{Global, Parameter, Shared, dynamic_shared, grid, kernel, thread, warp};

use crate::formats::{Matrix, MatrixMut};
use crate::rowwise::sort::rank;

/// The rank of an expert that can't be chosen, or not again.
const OUT: u32 = u32::MAX;

/// How [`route`] works. Each of the flags is 0 or 1.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Settings {
    /// Whether the scores are the softmax of the logits.
    pub takes_softmax: u32,
    /// Whether they are their sigmoids. If neither, they are the logits.
    pub takes_sigmoid: u32,
    /// Optionally, what is added to each expert's score for choosing, but not for weighing.
    pub bias: Global<f32>,
    /// The groups of neighbouring experts, of which there are at most as many as lanes.
    pub groups: u32,
    /// Only experts of this many groups can be chosen: those whose best two have the greatest sum.
    pub groups_used: u32,
    /// Whether the weights are the softmax of the chosen scores.
    pub softmax_of_chosen: u32,
    /// Whether they are divided by their sum.
    pub normalizes: u32,
    /// The least that they are then divided by.
    pub least_sum: f32,
    /// What they are multiplied by in the end.
    pub scale: f32,
}

/// Launch a warp for each token, with two words of shared memory for each expert and one for each choice.
#[kernel(max_threads = warp::SIZE)]
pub fn route(
    logits: Matrix<f32>,
    ids: MatrixMut<i32>,
    weights: MatrixMut<f32>,
    settings: Settings,
) {
    grid::allow_next();
    let (token, experts, used) = (thread::block_idx_x(), logits.columns, ids.columns);
    let (scores, ranks) = (dynamic_shared::<f32>(), dynamic_shared::<u32>().offset(experts));
    let chosen = scores.offset(2 * experts);
    let for_choosing = |expert: u32| {
        let bias = if settings.bias.address() == 0 { 0.0 } else { settings.bias.load(expert) };
        scores.load(expert) + bias
    };
    grid::wait_for_previous();

    for_own(
        experts,
        |expert| logits.row(token).load(expert),
        |expert, logit| {
            scores.store(expert, if settings.takes_sigmoid != 0 { sigmoid(logit) } else { logit });
        },
    );
    if settings.takes_softmax != 0 {
        softmax(scores, experts);
    }
    for_own(experts, for_choosing, |expert, score| ranks.store(expert, rank(score, true)));
    if settings.groups_used < settings.groups {
        keep_best_groups(ranks, experts / settings.groups, settings, for_choosing);
    }

    // Each lane notes the same choices whose weights it goes on to work out.
    warp::sync_warp();
    for choice in 0..used {
        let best = take_best(ranks, experts);
        if choice % warp::SIZE == warp::lane_id() {
            ids.store(token, choice, best as i32);
            chosen.store(choice, scores.load(best));
        }
    }
    if settings.softmax_of_chosen != 0 {
        softmax(chosen, used);
    }
    let sum = warp::sum(own(used).map(|choice| chosen.load(choice)).sum::<f32>());
    let divisor = match settings.normalizes {
        0 => 1.0,
        _ if sum < settings.least_sum => settings.least_sum,
        _ => sum,
    };
    for choice in own(used) {
        weights.store(token, choice, chosen.load(choice) / divisor * settings.scale);
    }
}

/// Those of the first `count` numbers that are this lane's.
#[inline]
fn own(count: u32) -> impl Iterator<Item = u32> {
    (warp::lane_id()..count).step_by(warp::SIZE as usize)
}

/// Has `take` see what `load` gives for each of those. A whole layer waits for this one warp, so several loads are under way at a time.
#[inline(always)]
fn for_own<T: Copy + Default>(count: u32, load: impl Fn(u32) -> T, mut take: impl FnMut(u32, T)) {
    const AT_ONCE: usize = 8;
    let mut first = warp::lane_id();
    while first < count {
        let number = |i: usize| first + i as u32 * warp::SIZE;
        let loaded: [T; AT_ONCE] =
            from_fn(|i| if number(i) < count { load(number(i)) } else { T::default() });
        for i in 0..AT_ONCE {
            if number(i) < count {
                take(number(i), loaded[i]);
            }
        }
        first = number(AT_ONCE);
    }
}

/// In place. If all are −∞, they become zeros.
#[inline]
fn softmax(values: Shared<f32>, count: u32) {
    let (mut largest, mut total, load) = (f32::MIN, 0.0, |i: u32| values.load(i));
    for_own(count, load, |_, value| largest = largest.max(value));
    let largest = warp::reduce::<{ warp::SIZE }, _>(largest, f32::max);
    for_own(count, load, |_, value| total += exp(value - largest));
    let total = warp::sum(total);
    let factor = if total == 0.0 { 0.0 } else { 1.0 / total };
    for_own(count, load, |i, value| values.store(i, exp(value - largest) * factor));
}

/// The first expert with the least rank, which then is out.
#[inline]
fn take_best(ranks: Shared<u32>, experts: u32) -> u32 {
    let least = |value: u32| !warp::greatest(!value);
    let (mut own_rank, mut own_best) = (OUT, 0);
    for_own(
        experts,
        |expert| ranks.load(expert),
        |expert, rank| {
            if rank < own_rank {
                (own_rank, own_best) = (rank, expert);
            }
        },
    );
    let best = least(if own_rank == least(own_rank) { own_best } else { u32::MAX });
    if best % warp::SIZE == warp::lane_id() {
        ranks.store(best, OUT);
    }
    best
}

/// Each lane judges one group of `size` experts, and rules them out if too many others are better.
#[inline]
fn keep_best_groups(ranks: Shared<u32>, size: u32, settings: Settings, score: impl Fn(u32) -> f32) {
    warp::sync_warp();
    let group = warp::lane_id();
    let members = if group < settings.groups { group * size..(group + 1) * size } else { 0..0 };
    let [best, second] =
        members.clone().map(score).fold([f32::NEG_INFINITY; 2], |[best, second], score| {
            if score > best { [score, best] } else { [best, second.max(score)] }
        });
    let own_rank = rank(if size > 1 { best + second } else { best }, true);
    let is_better = |&other: &u32| (warp::shuffle(own_rank, other), other) < (own_rank, group);
    if (0..settings.groups).filter(is_better).count() as u32 >= settings.groups_used {
        members.for_each(|expert| ranks.store(expert, OUT));
    }
    warp::sync_warp();
}
