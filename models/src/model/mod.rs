//! A whole model, and its one pass from tokens to logits.

mod gpt2;
mod llama;
mod loader;
mod settings;

use std::ops::Range;
use std::sync::Arc;

use compat::gguf::{Gguf, Value};
use loader::Loader;
use qgemm::op_graph::OpGraph;
use qgemm::{DType, Device, Norm, Tensor, Weight};

use crate::blocks::{KvCache, Layer, Linear, Workspace};
use crate::metadata::required;
use crate::{Error, Result};

/// The weights of GPT-2 or Llama on a device, which a [`Session`](crate::Session) runs. Clones share them.
#[derive(Clone, Debug)]
pub struct Model {
    device: Device,
    trained_context: usize,
    token_embeddings: Weight,
    /// GPT-2's. Llama turns queries and keys instead.
    position_embeddings: Option<Tensor>,
    layers: Arc<[Layer]>,
    output_norm: Norm,
    output: Linear,
}

/// The memory that a pass works in.
#[derive(Debug)]
pub(crate) struct State {
    /// One for each layer.
    caches: Vec<KvCache>,
    /// `[1, batch, width]`.
    stream: Tensor,
    workspace: Workspace,
}

impl Model {
    /// Uploads the model in `file`, whose architecture must be `gpt2` or `llama`.
    ///
    /// # Errors
    ///
    /// If it is of another architecture or has experts; if a setting or a tensor is missing or
    /// malformed, or a tensor is left over; and if the device has no room.
    pub fn load(device: &Device, file: &Gguf) -> Result<Self> {
        let architecture = required(file, "general.architecture", "a string", Value::as_str)?;
        let assemble = match architecture {
            "gpt2" => gpt2::assemble,
            "llama" => llama::assemble,
            other => {
                let (name, supported) = (other.into(), "gpt2 and llama");
                return Err(Error::Unsupported { what: "architecture", name, supported });
            }
        };
        let mut loader = Loader::new(device, file, architecture)?;
        let model = assemble(&mut loader)?;
        loader.finish().map(|()| model)
    }

    /// How many tokens there are, and so how many logits each position has.
    pub fn vocab_size(&self) -> usize {
        self.token_embeddings.rows()
    }

    /// The longest text that it was trained on, in tokens. GPT-2 can't go past it; Llama gets worse.
    pub fn trained_context(&self) -> usize {
        self.trained_context
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Room for a text of `context` tokens, which arrive up to `batch` at a time.
    pub(crate) fn new_state(&self, context: usize, batch: usize) -> Result<State> {
        let Self { device, layers, trained_context, .. } = self;
        if self.position_embeddings.is_some() && context > *trained_context {
            return Err(Error::ContextTooLong { context, positions: *trained_context });
        }
        let caches = layers.iter().map(|layer| layer.new_cache(device, 1, context));
        let bytes = layers.iter().map(|layer| layer.workspace_bytes(batch)).fold(0, usize::max);
        Ok(State {
            caches: caches.collect::<qgemm::Result<_>>()?,
            stream: device.zeros(DType::F32, &[1, batch, self.token_embeddings.columns()])?,
            workspace: Workspace::new(device, bytes)?,
        })
    }

    /// Adds tokens to the caches, and returns the last stream of those that are `wanted`.
    /// `inputs` is the tokens and then their positions.
    ///
    /// Each layer is a graph of its own, so that the device is at work on one while the host plans the next.
    pub(crate) fn forward(
        &self,
        device: &Device,
        inputs: &Tensor,
        wanted: Range<usize>,
        State { caches, stream, workspace }: &mut State,
    ) -> qgemm::Result<Tensor> {
        let count = inputs.shape()[0] / 2;
        let (tokens, positions) =
            (inputs.narrow(0, 0..count)?, inputs.narrow(0, count..2 * count)?);
        let mut stream = stream.narrow(1, 0..count)?;

        workspace.run(device, self.embedding(&tokens, &positions, &stream), count)?;
        for (number, (layer, cache)) in (1..).zip(self.layers.iter().zip(caches)) {
            // In the last layer, the other tokens are only there to leave their keys and values.
            let wanted = if number == self.layers.len() { wanted.clone() } else { 0..count };
            layer.forward_for(device, &mut stream, &positions, cache, workspace, wanted)?;
        }
        stream.narrow(1, wanted)
    }

    /// Writes the `logits` of each token of such a `stream`.
    pub(crate) fn score(
        &self,
        device: &Device,
        stream: &Tensor,
        state: &mut State,
        logits: &mut Tensor,
    ) -> qgemm::Result<()> {
        let mut graph = OpGraph::default();
        let [stream, logits] = [stream, &*logits].map(|tensor| graph.pin(tensor));
        let normed = graph.norm(stream, &self.output_norm);
        let scores = self.output.apply(&mut graph, normed);
        graph.copy(scores, logits);
        state.workspace.run(device, graph, stream.shape[2])
    }

    /// The graph that starts a `stream`.
    fn embedding(&self, tokens: &Tensor, positions: &Tensor, stream: &Tensor) -> OpGraph {
        let mut graph = OpGraph::default();
        let [tokens, positions, stream] =
            [tokens, positions, stream].map(|tensor| graph.pin(tensor));
        let table = graph.weight(&self.token_embeddings);
        let embedded = graph.get_rows(table, tokens);
        graph.copy(embedded, stream);
        if let Some(table) = &self.position_embeddings {
            let table = graph.pin(table);
            let embedded = graph.get_rows(table, positions);
            graph.add_to(stream, embedded);
        }
        graph
    }
}
