//! The half of a layer that works on each token alone.

use qgemm::{Activation, Device, MatmulOptions, Result, Tensor};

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
        Workspace::bytes_for(tokens, self.up.outputs())
    }

    // ANCHOR: forward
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
        workspace.check(x, |tokens| self.workspace_bytes(tokens))?;
        let (mut hidden, _) = workspace.split(x, self.up.outputs())?;

        let activated = MatmulOptions::default().activation(self.activation);
        if let Some(gate) = &self.gate {
            self.up.forward(device, x, MatmulOptions::default(), &mut hidden)?;
            gate.forward(device, x, activated.gate(&hidden), &mut hidden)?;
        } else {
            self.up.forward(device, x, activated, &mut hidden)?;
        }
        let added = residual.into_iter().fold(MatmulOptions::default(), MatmulOptions::residual);
        self.down.forward(device, &hidden, added, y)
    }
    // ANCHOR_END: forward

    /// The values that it takes from a token, and those that it gives.
    pub(super) fn widths(&self) -> [usize; 2] {
        [self.up.inputs(), self.down.outputs()]
    }
}
