//! Choosing the next token from a model's logits.

use std::collections::BTreeSet;

use crate::logits::checked_max;
use crate::{Error, Result, Token};

/// Picks tokens: the likeliest, or one drawn at random.
///
/// The steps come in llama.cpp's order: suppression, top-k and then top-p narrow the choice, and the
/// temperature reweighs what is left. The random numbers are not llama.cpp's.
///
/// ```
/// use qgemm_models::Sampler;
///
/// let logits = [0.5, 3.0, -1.0, 2.5];
/// assert_eq!(Sampler::greedy().sample(&logits)?, 1);
///
/// let mut sampler = Sampler::new(0.8, 42)?.top_k(2).top_p(0.95)?;
/// assert!([1, 3].contains(&sampler.sample(&logits)?));
/// # Ok::<(), qgemm_models::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Sampler {
    temperature: f32,
    top_k: usize,
    top_p: f32,
    suppressed: BTreeSet<Token>,
    random: fastrand::Rng,
}

impl Sampler {
    /// Always picks the likeliest token, and the first of several that tie.
    pub fn greedy() -> Self {
        let (suppressed, random) = (BTreeSet::new(), fastrand::Rng::with_seed(0));
        Self { temperature: 0.0, top_k: 0, top_p: 1.0, suppressed, random }
    }

    /// Draws from softmax(logits / `temperature`), or is greedy at 0. The same seed and logits give
    /// the same tokens.
    ///
    /// # Errors
    ///
    /// If the temperature is negative or not finite.
    pub fn new(temperature: f32, seed: u64) -> Result<Self> {
        if !(0.0..f32::INFINITY).contains(&temperature) {
            return Err(Error::parameter("the temperature", "finite and at least 0", temperature));
        }
        Ok(Self { temperature, random: fastrand::Rng::with_seed(seed), ..Self::greedy() })
    }

    /// Never picks these `tokens`, such as those that a file
    /// [suppresses](crate::Tokenizer::suppressed).
    #[must_use]
    pub fn suppress(mut self, tokens: &[Token]) -> Self {
        self.suppressed.extend(tokens);
        self
    }

    /// Keeps to the `k` likeliest tokens. 0 keeps them all.
    #[must_use]
    pub fn top_k(self, k: usize) -> Self {
        Self { top_k: k, ..self }
    }

    /// Keeps to the fewest of the likeliest tokens whose probabilities add up to `p`.
    ///
    /// # Errors
    ///
    /// Unless 0 < `p` ≤ 1.
    pub fn top_p(self, p: f32) -> Result<Self> {
        if !(p > 0.0 && p <= 1.0) {
            return Err(Error::parameter("top-p", "above 0 and at most 1", p));
        }
        Ok(Self { top_p: p, ..self })
    }

    /// Picks a token, given a logit for each one in the vocabulary.
    ///
    /// # Errors
    ///
    /// If there are no logits, one is NaN or infinite, or every token is suppressed.
    pub fn sample(&mut self, logits: &[f32]) -> Result<Token> {
        let mut max = checked_max(logits)?;
        let is_allowed = |&token: &usize| !self.suppressed.contains(&(token as Token));
        let mut allowed = (0..logits.len()).filter(is_allowed);
        if !self.suppressed.is_empty() {
            let largest = allowed.clone().map(|token| logits[token]).reduce(f32::max);
            max = largest.ok_or_else(|| Error::Logits("every token is suppressed".into()))?;
        }
        if self.temperature == 0.0 {
            let first = allowed.find(|&token| logits[token] == max);
            return Ok(first.expect("one of them is the largest") as Token);
        }

        // The token at which the weights, added up in order, reach a fraction of their total.
        let quantile = |tokens: &[usize], temperature: f32, fraction: f64| {
            let mut total = 0.0;
            let add = |&token: &usize| {
                total +=
                    ((f64::from(logits[token]) - f64::from(max)) / f64::from(temperature)).exp();
                total
            };
            let sums: Vec<f64> = tokens.iter().map(add).collect();
            sums.partition_point(|&sum| sum < fraction * total)
        };
        let likeliest_first =
            |a: &usize, b: &usize| logits[*b].total_cmp(&logits[*a]).then(a.cmp(b));

        let mut tokens: Vec<usize> = allowed.collect();
        if (1..tokens.len()).contains(&self.top_k) {
            // Far cheaper than sorting the whole vocabulary.
            tokens.select_nth_unstable_by(self.top_k, likeliest_first);
            tokens.truncate(self.top_k);
            // The order that selection leaves is unspecified, and a seed's tokens must not be.
            tokens.sort_unstable();
        }
        if self.top_p < 1.0 {
            tokens.sort_unstable_by(likeliest_first);
            tokens.truncate(quantile(&tokens, 1.0, self.top_p.into()) + 1);
        }
        // Above 0, so that a token of no weight is never drawn.
        let draw = 1.0 - self.random.f64();
        Ok(tokens[quantile(&tokens, self.temperature, draw)] as Token)
    }
}
