//! Perplexity, by the method of llama.cpp's `llama-perplexity`.

use std::ops::Range;

use crate::logits::checked_max;
use crate::{ControlTokens, Error, Result, Session, Token, Tokenizer};

/// A text, ready to measure a model's perplexity on: e to the mean of −ln p(next token).
///
/// The text is cut into chunks of one context, and what is left over is dropped. The model sees
/// each chunk afresh. Only its second half is scored, so that every prediction has text to go on:
///
/// ```text
/// position    0  1  2  3  4  5  6  7      a context of 8
/// scored                  ^  ^  ^         whose logits predict tokens 5, 6 and 7
/// ```
#[derive(Clone, Debug)]
pub struct Perplexity {
    tokens: Vec<Token>,
    context: usize,
    vocab_size: usize,
}

impl Perplexity {
    /// Tokenizes `text`, less a final newline, for chunks of `context` tokens. If the model's texts
    /// start with BOS, that replaces the first token of each chunk.
    ///
    /// # Errors
    ///
    /// If the context is too short to score a token, or the text doesn't fill it twice; and as for
    /// [`Tokenizer::encode`].
    pub fn new(tokenizer: &Tokenizer, text: &str, context: usize) -> Result<Self> {
        if context < 3 {
            return Err(Error::parameter("the context", "at least 3 tokens", context));
        }
        let text = text.strip_suffix('\n').unwrap_or(text);
        let mut tokens = tokenizer.encode_prompt(text, ControlTokens::Ignored)?;
        if tokens.len() / context < 2 {
            return Err(Error::TextTooShort { tokens: tokens.len(), context });
        }
        if let Some(bos) = tokenizer.bos().filter(|_| tokenizer.adds_bos()) {
            tokens.iter_mut().step_by(context).for_each(|first| *first = bos);
        }
        Ok(Self { tokens, context, vocab_size: tokenizer.vocab_size() })
    }

    /// How many chunks there are.
    pub fn chunks(&self) -> usize {
        self.tokens.len() / self.context
    }

    /// Runs `session` on each chunk, tells `progress` the estimate so far, and returns the last one.
    /// Its text is forgotten. Only a few rows of logits exist at a time, however long a chunk is.
    ///
    /// # Errors
    ///
    /// If a chunk doesn't fit in its context, its vocabulary is not the tokenizer's, or its logits are
    /// not finite.
    pub fn measure_session(
        &self,
        session: &mut Session,
        progress: impl FnMut(&Estimate),
    ) -> Result<Estimate> {
        let (found, width) = (session.vocab_size(), self.vocab_size);
        if found != width {
            return Err(Error::Logits(format!("there are {found} in a row, not {width}")));
        }
        self.over_chunks(progress, |chunk, scored, estimate| {
            let mut next = chunk[scored.start + 1..].iter().copied();
            session.truncate(0);
            session.feed_to(chunk, scored, |rows| {
                estimate.add(rows.chunks_exact(width).zip(&mut next))
            })
        })
    }

    /// Like [`measure_session`](Self::measure_session), for a `model` of your own.
    ///
    /// `model` is given a chunk and the positions in it that are scored. Starting from an empty
    /// cache, it returns a row of logits for each of those positions.
    ///
    /// # Errors
    ///
    /// The model's own; and if its logits are not finite, or not one row for each position.
    pub fn measure<E: From<Error>>(
        &self,
        mut model: impl FnMut(&[Token], Range<usize>) -> Result<Vec<f32>, E>,
        progress: impl FnMut(&Estimate),
    ) -> Result<Estimate, E> {
        self.over_chunks(progress, |chunk, scored, estimate| {
            let logits = model(chunk, scored.clone())?;
            let (found, rows, width) = (logits.len(), scored.len(), self.vocab_size);
            if found != rows * width {
                let problem = format!("there are {found}, not {rows} rows of {width}");
                return Err(Error::Logits(problem).into());
            }
            let next = chunk[scored.start + 1..].iter().copied();
            Ok(estimate.add(logits.chunks_exact(width).zip(next))?)
        })
    }

    /// Has `score` add each chunk to the estimate, given the positions in it that count.
    fn over_chunks<E>(
        &self,
        mut progress: impl FnMut(&Estimate),
        mut score: impl FnMut(&[Token], Range<usize>, &mut Estimate) -> Result<(), E>,
    ) -> Result<Estimate, E> {
        let mut estimate = Estimate { count: 0, sum: 0.0, sum_of_squares: 0.0 };
        for chunk in self.tokens.chunks_exact(self.context) {
            score(chunk, self.context / 2..self.context - 1, &mut estimate)?;
            progress(&estimate);
        }
        Ok(estimate)
    }
}

/// −ln softmax(`logits`)\[`token`\].
fn surprise(logits: &[f32], token: Token) -> Result<f64> {
    let max = checked_max(logits)?;
    let total: f64 = logits.iter().map(|logit| f64::from((logit - max).exp())).sum();
    Ok(total.ln() + f64::from(max) - f64::from(logits[token as usize]))
}

/// The perplexity of the tokens scored so far.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    count: usize,
    sum: f64,
    sum_of_squares: f64,
}

impl Estimate {
    /// The perplexity: the model is as unsure as if it chose evenly among this many tokens.
    pub fn value(&self) -> f64 {
        (self.sum / self.count as f64).exp()
    }

    /// Its standard error, which llama.cpp prints after `+/-`.
    pub fn uncertainty(&self) -> f64 {
        let count = self.count as f64;
        let variance = self.sum_of_squares / count - (self.sum / count).powi(2);
        // It is 0 for one token, and rounding can take it below that.
        if variance > 0.0 { self.value() * (variance / (count - 1.0)).sqrt() } else { 0.0 }
    }

    /// How many tokens were scored.
    pub fn tokens(&self) -> usize {
        self.count
    }

    /// Scores rows of logits, each by the token that came next.
    fn add<'a>(&mut self, rows: impl Iterator<Item = (&'a [f32], Token)>) -> Result<()> {
        for (logits, next) in rows {
            let surprise = surprise(logits, next)?;
            self.count += 1;
            self.sum += surprise;
            self.sum_of_squares += surprise * surprise;
        }
        Ok(())
    }
}
