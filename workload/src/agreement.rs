//! How closely one model's predictions follow another's.

use qgemm::{Error, Result};
use rayon::prelude::*;

/// How the logits of a text's positions compare with those that were expected.
#[derive(Clone, Copy, Debug)]
pub struct Agreement {
    /// How many positions there are.
    pub positions: usize,
    /// At how many of them both have the same likeliest token.
    pub same_likeliest: usize,
    /// The mean over the positions of `Σ p · ln(p ÷ q)`, where `p` is the expected softmax and `q` the actual.
    pub mean_kl_divergence: f64,
}

impl Agreement {
    /// Compares rows of `vocab_size` logits. There must be at least one, and all must be finite.
    pub fn of(actual: &[f32], expected: &[f32], vocab_size: usize) -> Result<Self> {
        let count = expected.len();
        if actual.len() != count || count == 0 || !count.is_multiple_of(vocab_size) {
            let found = actual.len();
            return Err(Error::Shape(format!(
                "can't compare {found} logits with {count}, in rows of {vocab_size}"
            )));
        }
        for logits in [actual, expected] {
            if let Some(index) = logits.iter().position(|logit| !logit.is_finite()) {
                let (position, logit) = (index / vocab_size, logits[index]);
                return Err(Error::Invalid(format!("a logit of position {position} is {logit}")));
            }
        }

        let rows = actual.par_chunks(vocab_size).zip(expected.par_chunks(vocab_size));
        let same_likeliest = rows.clone().filter(|(q, p)| likeliest(q) == likeliest(p)).count();
        // They are added up in order, so that the number of threads makes no difference.
        let divergences: Vec<f64> = rows.map(|(q, p)| kl_divergence(q, p)).collect();
        let positions = divergences.len();
        let mean_kl_divergence = divergences.iter().sum::<f64>() / positions as f64;
        Ok(Self { positions, same_likeliest, mean_kl_divergence })
    }

    /// The share of the positions that have the same likeliest token, from 0 to 1.
    pub fn share(self) -> f64 {
        self.same_likeliest as f64 / self.positions as f64
    }
}

/// The first token that has the largest logit.
fn likeliest(logits: &[f32]) -> usize {
    (0..logits.len()).fold(0, |best, token| if logits[token] > logits[best] { token } else { best })
}

fn kl_divergence(actual: &[f32], expected: &[f32]) -> f64 {
    let pairs = log_softmax(actual).zip(log_softmax(expected));
    pairs.map(|(ln_q, ln_p)| ln_p.exp() * (ln_p - ln_q)).sum()
}

fn log_softmax(logits: &[f32]) -> impl Iterator<Item = f64> {
    let largest = f64::from(logits[likeliest(logits)]);
    let shifted = logits.iter().map(move |&logit| f64::from(logit) - largest);
    let ln_total = shifted.clone().map(f64::exp).sum::<f64>().ln();
    shifted.map(move |logit| logit - ln_total)
}

#[cfg(test)]
mod tests {
    use super::Agreement;

    #[test]
    fn two_positions_worked_out_by_hand() {
        // At the first, p is (3/4, 1/4) and q is (1/3, 2/3). At the second, they differ only by a shift.
        let expected = [3_f32.ln(), 0.0, 1.0, 2.0];
        let actual = [0.0, 2_f32.ln(), 1001.0, 1002.0];
        let agreement = Agreement::of(&actual, &expected, 2).unwrap();
        assert_eq!((agreement.positions, agreement.same_likeliest), (2, 1));
        let at_first = 0.75 * (9.0_f64 / 4.0).ln() + 0.25 * (3.0_f64 / 8.0).ln();
        assert!((agreement.mean_kl_divergence - at_first / 2.0).abs() < 1e-7, "{agreement:?}");
    }

    #[test]
    fn logits_that_are_missing_or_not_finite_are_refused() {
        let refusal = |actual: &[f32], expected: &[f32]| {
            Agreement::of(actual, expected, 2).unwrap_err().to_string()
        };
        assert!(refusal(&[0.0; 2], &[0.0; 4]).contains("2 logits with 4"));
        assert!(refusal(&[0.0; 3], &[0.0; 3]).contains("in rows of 2"));
        assert!(refusal(&[], &[]).contains("0 logits"));
        assert!(refusal(&[0.0, 0.0, f32::NAN, 0.0], &[0.0; 4]).contains("position 1 is NaN"));
    }
}
