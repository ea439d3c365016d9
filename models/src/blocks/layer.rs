//! A whole layer.

use std::ops::Range;

use qgemm::op_graph::{OpGraph, View};
use qgemm::{DType, Device, Norm, Result, Tensor};

use super::workspace::placeholder;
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
        let widest = self.attention.projected_width().max(self.feed_forward.widest());
        Workspace::bytes_for(tokens, widest, |graph| {
            let stream = placeholder(graph, DType::F32, [1, 1, tokens, self.attention.width()]);
            let positions = placeholder(graph, DType::I32, [1, 1, 1, tokens]);
            let cache = placeholder(graph, DType::F16, self.attention.cache_shape(1, tokens));
            self.apply(graph, stream, positions, cache, 0..tokens);
        })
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
        let tokens = stream.shape().get(1).copied().unwrap_or_default();
        self.forward_for(device, stream, positions, cache, workspace, 0..tokens)
    }

    /// The same, but only the tokens that are `wanted` go through the second half.
    pub(crate) fn forward_for(
        &self,
        device: &Device,
        stream: &mut Tensor,
        positions: &Tensor,
        cache: &mut KvCache,
        workspace: &mut Workspace,
        wanted: Range<usize>,
    ) -> Result<()> {
        let (shape, width) = (stream.shape(), self.attention.width());
        let fits = shape.len() == 3 && shape[2] == width;
        ensure!(fits, "the stream has shape {shape:?}, not [batches, tokens, {width}]");
        let (batches, tokens, dtype, found) =
            (shape[0], shape[1], positions.dtype(), positions.shape());
        let fits = dtype == DType::I32 && found == [tokens];
        ensure!(fits, "the positions are {dtype} {found:?}, but must be I32 [{tokens}]");

        let mut graph = OpGraph::default();
        let [stream, positions] = [&*stream, positions].map(|tensor| graph.pin(tensor));
        let cache = self.attention.pin_cache(&mut graph, cache, batches)?;
        self.apply(&mut graph, stream, positions, cache, wanted);
        workspace.run(device, graph, batches * tokens)
    }

    // ANCHOR: apply
    fn apply(
        &self,
        graph: &mut OpGraph,
        stream: View,
        positions: View,
        cache: View,
        wanted: Range<usize>,
    ) {
        let normed = graph.norm(stream, &self.attention_norm);
        let attended = self.attention.apply(graph, normed, positions, cache);
        graph.add_to(stream, attended);

        let stream = stream.narrow(2, wanted);
        let normed = graph.norm(stream, &self.feed_forward_norm);
        let fed = self.feed_forward.apply(graph, normed);
        graph.add_to(stream, fed);
    }
    // ANCHOR_END: apply
}
