//! The half of a layer that works on each token alone.

use qgemm::op_graph::{OpGraph, View};
use qgemm::{Activation, DType, Device, Result, Tensor};

use super::workspace::placeholder;
use super::{Linear, Workspace, ensure};

/// Widens each token, applies an activation, and narrows it again. It runs nothing but matmuls: biases,
/// the activation, the gate and the residual are all fused into them.
#[derive(Clone, Debug)]
pub struct FeedForward {
    gate: Option<Linear>,
    up: Linear,
    activation: Activation,
    down: Linear,
}

impl FeedForward {
    /// `down(activation(up(x)))`. GPT-2 has [`Activation::GeluTanh`].
    pub fn new(up: Linear, activation: Activation, down: Linear) -> Result<Self> {
        let (given, taken) = (up.outputs(), down.inputs());
        ensure!(given == taken, "up gives {given} values, but down takes {taken}");
        Ok(Self { gate: None, up, activation, down })
    }

    /// `down(activation(gate(x)) · up(x))`. Llama has [`Activation::Silu`], which makes it SwiGLU.
    pub fn gated(gate: Linear, up: Linear, activation: Activation, down: Linear) -> Result<Self> {
        let [first, second] = [&gate, &up].map(|linear| [linear.outputs(), linear.inputs()]);
        ensure!(first == second, "the gate has shape {first:?}, but up has {second:?}");
        Ok(Self { gate: Some(gate), ..Self::new(up, activation, down)? })
    }

    /// The [`Workspace`] that it needs for this many tokens, over all batches.
    pub fn workspace_bytes(&self, tokens: usize) -> usize {
        Workspace::bytes_for(tokens, self.widest(), |graph| {
            let [x, y] =
                self.widths().map(|width| placeholder(graph, DType::F32, [1, 1, tokens, width]));
            let result = self.apply(graph, x);
            graph.copy(result, y);
        })
    }

    /// Writes its result for each row of `x` to `y`, plus the `residual` if there is one. `y` may be
    /// `x`, the residual, or both.
    pub fn forward(
        &self,
        device: &Device,
        x: &Tensor,
        residual: Option<&Tensor>,
        workspace: &mut Workspace,
        y: &mut Tensor,
    ) -> Result<()> {
        let (found, [taken, given]) = (x.shape(), self.widths());
        ensure!(
            found.last() == Some(&taken),
            "x has shape {found:?}, but needs rows of {taken} values"
        );
        let tokens = &found[..found.len() - 1];
        let needed = [tokens, &[given]].concat();
        for (tensor, what) in [(&*y, "y")].into_iter().chain(residual.zip(Some("the residual"))) {
            let found = tensor.shape();
            ensure!(found == needed, "{what} has shape {found:?}, but must have {needed:?}");
        }

        let mut graph = OpGraph::default();
        let [x, y] = [x, &*y].map(|tensor| graph.pin(tensor));
        let mut result = self.apply(&mut graph, x);
        if let Some(residual) = residual {
            let residual = graph.pin(residual);
            result = graph.add(result, residual);
        }
        graph.copy(result, y);
        workspace.run(device, graph, tokens.iter().product())
    }

    // ANCHOR: apply
    pub(super) fn apply(&self, graph: &mut OpGraph, x: View) -> View {
        let widened = self.gate.as_ref().unwrap_or(&self.up).apply(graph, x);
        let mut hidden = graph.activate(self.activation, widened);
        if self.gate.is_some() {
            let up = self.up.apply(graph, x);
            hidden = graph.mul(hidden, up);
        }
        self.down.apply(graph, hidden)
    }
    // ANCHOR_END: apply

    pub(super) fn widest(&self) -> usize {
        self.widths().into_iter().fold(self.up.outputs(), usize::max)
    }

    /// The values that it takes from a token, and those that it gives.
    pub(super) fn widths(&self) -> [usize; 2] {
        [self.up.inputs(), self.down.outputs()]
    }
}
