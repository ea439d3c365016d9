//! One text on its way through a model.

use std::ops::Range;

use qgemm::launch::Pinned;
use qgemm::{DType, Graph, Tensor};

use crate::model::State;
use crate::{Error, Model, Result, Token, token};

/// The most tokens whose logits are made at once. A large vocabulary's take half a megabyte each.
const LOGIT_ROWS: usize = 64;

/// A model, and the keys and values of the text that it has seen so far.
///
/// Many tokens go through the model in batches. A single token replays a graph that was captured once:
/// its id and position go to the device in one copy, and its logits come back in another.
#[derive(Debug)]
pub struct Session {
    model: Model,
    context: usize,
    batch: usize,
    position: usize,
    state: State,
    /// A batch's tokens, then their positions.
    inputs: Tensor,
    /// `[1, 1, vocab_size]`.
    one_row: Tensor,
    /// The same on the host.
    logits: Pinned<f32>,
    step: Graph,
}

impl Session {
    /// An empty session with room for `context` tokens, which takes them up to 512 at a time.
    ///
    /// # Errors
    ///
    /// If the context is 0 or longer than GPT-2's table of positions, or the device has no room.
    pub fn new(model: &Model, context: usize) -> Result<Self> {
        Self::with_batch(model, context, 512)
    }

    /// Like [`new`](Self::new), but takes up to `batch` tokens at a time. Fewer need less memory.
    pub fn with_batch(model: &Model, context: usize, batch: usize) -> Result<Self> {
        if !(1..=i32::MAX as usize).contains(&context) {
            return Err(Error::parameter("the context", "from 1 to 2³¹ − 1 tokens", context));
        }
        if batch == 0 {
            return Err(Error::parameter("the batch", "at least 1 token", batch));
        }
        let (device, batch) = (model.device(), batch.min(context));
        let mut state = model.new_state(context, batch)?;
        let inputs = device.zeros(DType::I32, &[2 * batch])?;
        let mut one_row = device.zeros(DType::F32, &[1, 1, model.vocab_size()])?;
        let step = device.capture(|device| {
            let stream = model.forward(device, &inputs.narrow(0, 0..2)?, 0..1, &mut state)?;
            model.score(device, &stream, &mut state, &mut one_row)
        })?;
        let logits = device.as_ref().pinned(model.vocab_size()).map_err(qgemm::Error::from)?;
        Ok(Self {
            model: model.clone(),
            context,
            batch,
            position: 0,
            state,
            inputs,
            one_row,
            logits,
            step,
        })
    }

    /// Adds `tokens` to the text, and returns the logits of what follows the last of them.
    ///
    /// # Errors
    ///
    /// If there are no tokens, one is not in the vocabulary, or they don't fit in the context. The
    /// text is then as it was.
    pub fn feed(&mut self, tokens: &[Token]) -> Result<Vec<f32>> {
        self.advance(tokens).map(<[f32]>::to_vec)
    }

    /// Like [`feed`](Self::feed), but lends the logits. On a fast card, copying them is a noticeable part of a step.
    pub fn advance(&mut self, tokens: &[Token]) -> Result<&[f32]> {
        let none = || Error::parameter("the number of tokens", "at least 1", 0);
        let last = tokens.len().checked_sub(1).ok_or_else(none)?;
        self.feed_to(tokens, last..last + 1, |_| Ok(()))?;
        Ok(&self.logits)
    }

    /// Like [`feed`](Self::feed), but returns a row of logits for each of `tokens[wanted]`.
    pub fn feed_for(&mut self, tokens: &[Token], wanted: Range<usize>) -> Result<Vec<f32>> {
        let mut logits = Vec::new();
        self.feed_to(tokens, wanted, |rows| {
            logits.extend_from_slice(rows);
            Ok(())
        })?;
        Ok(logits)
    }

    /// Like [`feed_for`](Self::feed_for), but hands the rows to `take` in order, a few at a time.
    /// A single row also stays in `self.logits`.
    pub(crate) fn feed_to(
        &mut self,
        tokens: &[Token],
        wanted: Range<usize>,
        mut take: impl FnMut(&[f32]) -> Result<()>,
    ) -> Result<()> {
        self.check(tokens, &wanted)?;
        for (first, batch) in (0..).step_by(self.batch).zip(tokens.chunks(self.batch)) {
            let in_batch = |index: usize| index.saturating_sub(first).min(batch.len());
            let wanted = in_batch(wanted.start)..in_batch(wanted.end);
            self.run(batch, self.position + first, wanted, &mut take)?;
        }
        self.position += tokens.len();
        Ok(())
    }

    /// How many logits each token has.
    pub(crate) fn vocab_size(&self) -> usize {
        self.model.vocab_size()
    }

    /// How many tokens the text has.
    pub fn position(&self) -> usize {
        self.position
    }

    /// How many it has room for.
    pub fn context(&self) -> usize {
        self.context
    }

    /// Forgets all but the first `tokens` of the text; 0 starts a new one.
    pub fn truncate(&mut self, tokens: usize) {
        // No token sees a slot past its own, so the caches can stay as they are.
        self.position = self.position.min(tokens);
    }

    fn run(
        &mut self,
        tokens: &[Token],
        position: usize,
        wanted: Range<usize>,
        take: &mut impl FnMut(&[f32]) -> Result<()>,
    ) -> Result<()> {
        let positions = (position..position + tokens.len()).map(|position| position as i32);
        let numbers: Vec<_> = tokens
            .iter()
            .map(|&token| token as i32)
            .chain(positions)
            .flat_map(i32::to_ne_bytes)
            .collect();
        let mut inputs = self.inputs.narrow(0, 0..2 * tokens.len())?;
        inputs.send_bytes(numbers)?;

        if tokens.len() == 1 {
            self.step.launch()?;
            return self.hand_over(&self.one_row.narrow(1, wanted)?, take);
        }
        let (device, count) = (&self.model.device().clone(), wanted.len());
        let stream = self.model.forward(device, &inputs, wanted, &mut self.state)?;
        let room = match count.min(LOGIT_ROWS) {
            0 | 1 => self.one_row.clone(),
            rows => device.zeros(DType::F32, &[1, rows, self.vocab_size()])?,
        };
        // Even with no rows there is one read, which waits for the device and reports its faults.
        for first in (0..count.max(1)).step_by(LOGIT_ROWS) {
            let rows = first..count.min(first + LOGIT_ROWS);
            let mut logits = room.narrow(1, 0..rows.len())?;
            self.model.score(device, &stream.narrow(1, rows)?, &mut self.state, &mut logits)?;
            self.hand_over(&logits, take)?;
        }
        Ok(())
    }

    /// Waits for some rows of `logits`, and has `take` see them.
    fn hand_over(
        &mut self,
        logits: &Tensor,
        take: &mut impl FnMut(&[f32]) -> Result<()>,
    ) -> Result<()> {
        if logits.shape()[1] != 1 {
            return take(&logits.to_vec()?);
        }
        logits.read_bytes(bytemuck::cast_slice_mut(&mut self.logits))?;
        take(&self.logits)
    }

    fn check(&self, tokens: &[Token], wanted: &Range<usize>) -> Result<()> {
        let (length, vocab_size) = (self.position + tokens.len(), self.model.vocab_size());
        if length > self.context {
            return Err(Error::ContextFull { tokens: length, context: self.context });
        }
        token::check(tokens, vocab_size)?;
        if tokens.get(wanted.clone()).is_none() {
            let found = format!("{wanted:?} of {}", tokens.len());
            return Err(Error::parameter("the wanted rows", "among the tokens", found));
        }
        Ok(())
    }
}
