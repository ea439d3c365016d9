//! The online softmax: weights can be used before all scores are known.
//!
//! A key's weight is `2^(score − reference)`, and the output is `Σ weight · value ÷ Σ weight`. Any
//! reference cancels in that quotient, so all it has to do is keep the weights in range. When a score
//! outgrows it, it is raised, and both sums so far are scaled down to match.

use core::array::from_fn;

use bytemuck::{Pod, Zeroable};
use compat::f16;
use simt::tensor::{Accumulator, Element, Fragment, FragmentA};
use simt::{approx, warp};

// ANCHOR: total
/// The denominator of one query's softmax, so far.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Total {
    /// The score whose weight is 1; or −∞, until a key has been seen.
    pub reference: f32,
    /// The sum of the weights.
    pub sum: f32,
}

impl Total {
    /// Before the first key.
    pub const NONE: Self = Self { reference: f32::NEG_INFINITY, sum: 0.0 };

    /// Raises the reference to at least `score`, and returns what that scales earlier weights by.
    pub fn raise(&mut self, score: f32) -> f32 {
        let before = self.reference;
        self.reference = before.max(score);
        let correction = self.weight(before);
        self.sum *= correction;
        correction
    }

    /// The weight of `score`.
    pub fn weight(self, score: f32) -> f32 {
        // While every score is −∞, any number gives weights of zero, but −∞ itself would give NaN.
        approx::exp2(score - if self.reference == f32::NEG_INFINITY { 0.0 } else { self.reference })
    }

    /// What turns weighted sums into outputs. A query that saw no key gets zeros.
    pub fn normalizer(self, sink: f32) -> f32 {
        if self.sum == 0.0 { 0.0 } else { approx::reciprocal(self.sum + self.weight(sink)) }
    }
}
// ANCHOR_END: total

/// Tensor cores take weights as f16s. The reference starts this many bits below the best score, which
/// keeps small weights from vanishing,
const HEADROOM: f32 = 7.0;
/// and stays until a weight would have more bits than this, which makes raising it rare.
const MOST_BITS: f32 = 15.0;

/// The softmax of 16 rows that a warp holds in accumulators. Lane `4·g + t` has a quarter of rows `g`
/// and `g + 8`: its *upper* (0) and *lower* (1) row.
#[derive(Clone, Copy)]
pub struct Softmax {
    /// The four lanes of a row agree on its reference, and each adds up its own weights.
    totals: [Total; 2],
}

impl Softmax {
    /// Before the first key.
    pub const NEW: Self = Self { totals: [Total::NONE; 2] };

    /// The weights of up to 64 `scores`, 16 keys to a fragment, for adding to the weighted `sums`.
    ///
    /// Two accumulators side by side have just the layout of an A operand, so nothing changes lanes.
    pub fn weigh(
        &mut self,
        scores: &[Accumulator],
        sums: &mut [Accumulator],
    ) -> [FragmentA<f16>; 4] {
        self.make_room(scores, sums);
        let mut words = [[0; 4]; 4];
        for octet in 0..scores.len() {
            for row in 0..2 {
                let [first, second] =
                    from_fn(|i| self.totals[row].weight(scores[octet][2 * row + i]));
                self.totals[row].sum += first + second;
                words[octet / 2][2 * (octet % 2) + row] = f16::pack(first, second);
            }
        }
        words.map(Fragment::new)
    }

    /// Raises the references if `scores` call for it, and scales the weighted `sums` to match.
    fn make_room(&mut self, scores: &[Accumulator], sums: &mut [Accumulator]) {
        let best: [f32; 2] = from_fn(|row| {
            let pair = |octet: usize| scores[octet][2 * row].max(scores[octet][2 * row + 1]);
            (1..scores.len()).fold(pair(0), |best, octet| best.max(pair(octet)))
        });
        let outgrows = |row: usize| best[row] - self.totals[row].reference > MOST_BITS;
        if warp::ballot(outgrows(0) | outgrows(1)) == 0 {
            return;
        }
        for row in 0..2 {
            let best = warp::reduce::<4, f32>(best[row], f32::max);
            let correction = self.totals[row].raise(best - HEADROOM);
            for octet in 0..sums.len() {
                sums[octet][2 * row] *= correction;
                sums[octet][2 * row + 1] *= correction;
            }
        }
    }

    /// The totals of the whole upper and lower row.
    pub fn finish(self) -> [Total; 2] {
        let whole = |part: f32| warp::reduce::<4, f32>(part, |a, b| a + b);
        self.totals.map(|total| Total { sum: whole(total.sum), ..total })
    }
}
