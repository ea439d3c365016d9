//! A whole layer.

use qgemm::{DType, Device, Norm, Result, Tensor};

use super::{FeedForward, KvCache, SelfAttention, Workspace, ensure};

/// A layer of GPT or Llama, which adds two things to each token of a stream:
///
/// ```text
/// stream += attention(norm(stream))
/// stream += feed_forward(norm(stream))
/// ```
#[derive(Clone, Debug)]
pub struct Layer {
    attention_norm: Norm,
    attention: SelfAttention,
    feed_forward_norm: Norm,
    feed_forward: FeedForward,
}

impl Layer {
    /// From its parts, in the order that they run.
    pub fn new(
        attention_norm: Norm,
        attention: SelfAttention,
        feed_forward_norm: Norm,
        feed_forward: FeedForward,
    ) -> Result<Self> {
        let (width, [taken, given]) = (attention.width(), feed_forward.widths());
        ensure!(
            [taken, given] == [width; 2],
            "the attention is {width} wide, but the feed-forward takes {taken} and gives {given}"
        );
        Ok(Self { attention_norm, attention, feed_forward_norm, feed_forward })
    }

    /// An empty cache for `batches` texts of up to `capacity` tokens each.
    pub fn new_cache(&self, device: &Device, batches: usize, capacity: usize) -> Result<KvCache> {
        self.attention.new_cache(device, batches, capacity)
    }

    /// The [`Workspace`] that it needs for this many tokens, over all batches.
    pub fn workspace_bytes(&self, tokens: usize) -> usize {
        let attention = self.attention.workspace_bytes(tokens);
        let larger_half = attention.max(self.feed_forward.workspace_bytes(tokens));
        Workspace::bytes_for(tokens, self.attention.width()).saturating_add(larger_half)
    }

    /// Updates `stream[batches, tokens, width]` in place.
    ///
    /// `positions` is I32, `[tokens]`, and the same for each batch. A token's key and value go to that
    /// slot of the `cache`, and it sees all slots up to it. Positions are read on the device, so one
    /// graph serves every step; one outside the cache is an error of the next read.
    pub fn forward(
        &self,
        device: &Device,
        stream: &mut Tensor,
        positions: &Tensor,
        cache: &mut KvCache,
        workspace: &mut Workspace,
    ) -> Result<()> {
        self.attend(device, stream, positions, cache, workspace)?;
        self.feed_forward(device, stream, workspace)
    }

    /// The first half of [`forward`](Self::forward), with the checks for both.
    pub(crate) fn attend(
        &self,
        device: &Device,
        stream: &mut Tensor,
        positions: &Tensor,
        cache: &mut KvCache,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let (shape, width) = (stream.shape(), self.attention.width());
        let fits = shape.len() == 3 && shape[2] == width;
        ensure!(fits, "the stream has shape {shape:?}, not [batches, tokens, {width}]");
        let (tokens, dtype, found) = (shape[1], positions.dtype(), positions.shape());
        let fits = dtype == DType::I32 && found == [tokens];
        ensure!(fits, "the positions are {dtype} {found:?}, but must be I32 [{tokens}]");
        workspace.check(stream, |tokens| self.workspace_bytes(tokens))?;

        let (mut normed, mut rest) = workspace.split(stream, width)?;
        device.norm(stream, &self.attention_norm, &mut normed)?;
        self.attention.forward(device, &normed, positions, cache, &mut rest, stream)
    }

    /// The second half.
    pub(crate) fn feed_forward(
        &self,
        device: &Device,
        stream: &mut Tensor,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let (mut normed, mut rest) = workspace.split(stream, self.attention.width())?;
        device.norm(stream, &self.feed_forward_norm, &mut normed)?;
        self.feed_forward.forward(device, &normed, Some(&stream.clone()), &mut rest, stream)
    }
}
