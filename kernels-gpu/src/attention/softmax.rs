//! The online softmax: weights can be used before all scores are known.
//!
//! A key's weight is `2^(score − reference)`, and the output is `Σ weight · value ÷ Σ weight`. Any
//! reference cancels in that quotient, so all it has to do is keep the weights in range. When a score
//! outgrows it, it is raised, and both sums so far are scaled down to match.

use bytemuck::{Pod, Zeroable};
use compat::f16;
use simt::tensor::{AccumulatorTile, OperandTile, Position};
use simt::{approx, warp};

use super::rows::QUAD;

// ANCHOR: statistics
/// The running statistics of one query's softmax: FlashAttention's m and ℓ.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Statistics {
    /// The score whose weight is 1; or −∞, until a key has been seen.
    pub reference: f32,
    /// The sum of the weights.
    pub sum: f32,
}

impl Statistics {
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
        let reference = if self.reference == f32::NEG_INFINITY { 0.0 } else { self.reference };
        approx::exp2(score - reference)
    }

    /// What turns weighted sums into outputs. A query that saw no key gets zeros.
    pub fn normalizer(self, sink: f32) -> f32 {
        if self.sum == 0.0 { 0.0 } else { approx::reciprocal(self.sum + self.weight(sink)) }
    }
}
// ANCHOR_END: statistics

/// Tensor cores take weights as f16s. The reference starts this far below the best score, which keeps
/// small weights from vanishing.
const HEADROOM: f32 = 7.0;
/// The reference stays until a weight would be more than 2 to this power, which makes raising it rare.
const MAX_EXPONENT: f32 = 15.0;

impl Statistics {
    /// Whether the weight of `score` would be too large for an f16.
    #[inline]
    pub(super) fn is_outgrown_by(self, score: f32) -> bool {
        score - self.reference > MAX_EXPONENT
    }

    /// [`raise`](Self::raise), for a row whose four lanes have each found their `best` score.
    #[inline]
    pub(super) fn raise_with_quad(&mut self, best: f32) -> f32 {
        self.raise(warp::reduce::<QUAD, f32>(best, f32::max) - HEADROOM)
    }

    /// Those of a whole row, whose four lanes have each added up their own weights.
    #[inline]
    pub(super) fn of_quad(self) -> Self {
        Self { sum: warp::reduce::<QUAD, f32>(self.sum, |a, b| a + b), ..self }
    }
}

/// The softmax of an M tile. A lane has a quarter of one row in each half of it.
#[derive(Clone, Copy)]
pub struct Softmax {
    /// The four lanes of a row agree on its reference, and each adds up its own weights.
    rows: [Statistics; 2],
}

impl Softmax {
    /// Before the first key.
    pub const NEW: Self = Self { rows: [Statistics::NONE; 2] };

    /// The weights of `scores`, as the A operand of the product that is added to `outputs`. Those are
    /// rescaled if a reference has to rise.
    pub fn weigh<const KEY_FRAGMENTS: usize, const KEY_STEPS: usize, const FRAGMENTS: usize>(
        &mut self,
        scores: &AccumulatorTile<KEY_FRAGMENTS>,
        outputs: &mut AccumulatorTile<FRAGMENTS>,
    ) -> OperandTile<f16, KEY_STEPS> {
        const { assert!(KEY_FRAGMENTS == 2 * KEY_STEPS, "there is a weight for each score") };
        correct(outputs, self.raise_for(scores));
        OperandTile::from_pairs(|at| self.weigh_pair(scores, at))
    }

    /// The part of [`weigh`](Self::weigh) that can be done while a product has the outputs, and the weights before. It
    /// turns `scores` into weights where they are, and returns what to [`correct`] the outputs by.
    pub fn exponentiate<const FRAGMENTS: usize>(
        &mut self,
        scores: &mut AccumulatorTile<FRAGMENTS>,
    ) -> Corrections {
        let corrections = self.raise_for(scores);
        for pair in 0..2 * FRAGMENTS {
            let at = Position::of_pair(pair / 2, pair % 2);
            [scores[at], scores[Position { element: 1, ..at }]] = self.weigh_pair(scores, at);
        }
        corrections
    }

    /// Raises the references if `scores` call for it.
    fn raise_for<const FRAGMENTS: usize>(
        &mut self,
        scores: &AccumulatorTile<FRAGMENTS>,
    ) -> Corrections {
        let best = [best_in_lane(scores, 0), best_in_lane(scores, 1)];
        let outgrows = |half: usize| self.rows[half].is_outgrown_by(best[half]);
        warp::any(outgrows(0) | outgrows(1))
            .then(|| [0, 1].map(|half| self.rows[half].raise_with_quad(best[half])))
    }

    /// The weights of two neighbouring scores, which are added to their row's sum.
    fn weigh_pair<const FRAGMENTS: usize>(
        &mut self,
        scores: &AccumulatorTile<FRAGMENTS>,
        at: Position,
    ) -> [f32; 2] {
        let row = &mut self.rows[at.half];
        let [left, right] = scores.pair(at).map(|score| row.weight(score));
        row.sum += left + right;
        [left, right]
    }

    /// Makes NaNs of the outputs of this lane's row in one `half`.
    pub(super) fn spoil(&mut self, half: usize) {
        self.rows[half].sum = f32::NAN;
    }

    /// The statistics of the whole row in each half.
    pub fn finish(self) -> [Statistics; 2] {
        self.rows.map(Statistics::of_quad)
    }
}

/// If references have been raised, what that scales the earlier weights of the row in each half by.
pub type Corrections = Option<[f32; 2]>;

/// Scales `outputs` to match raised references.
pub fn correct<const FRAGMENTS: usize>(
    outputs: &mut AccumulatorTile<FRAGMENTS>,
    corrections: Corrections,
) {
    if let Some(corrections) = corrections {
        for half in 0..2 {
            outputs.update_row(half, |_, sum| sum * corrections[half]);
        }
    }
}

/// What [`Softmax::exponentiate`] has left, as the A operand of the next product.
pub fn narrow<const FRAGMENTS: usize, const STEPS: usize>(
    weights: &AccumulatorTile<FRAGMENTS>,
) -> OperandTile<f16, STEPS> {
    const { assert!(FRAGMENTS == 2 * STEPS, "there is a weight for each score") };
    OperandTile::from_pairs(|at| weights.pair(at))
}

/// The greatest of this lane's scores in its row of one `half`.
fn best_in_lane<const FRAGMENTS: usize>(scores: &AccumulatorTile<FRAGMENTS>, half: usize) -> f32 {
    // The pairs don't depend on one another, which halves the chain of comparisons.
    let best_of_pair = |fragment: usize| {
        let [left, right] = scores.pair(Position::of_pair(fragment, half));
        left.max(right)
    };
    (1..FRAGMENTS).map(best_of_pair).fold(best_of_pair(0), f32::max)
}
