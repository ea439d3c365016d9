//! The short convolution that comes before a scan.

use kernels::recurrent::convolution::{Shape, THREAD_TOKENS, THREADS, convolve};
use simt::LaunchConfig;

use super::{input, operand, output};
use crate::error::ensure;
use crate::ops::blocks_for;
use crate::ops::rowwise::arguments::divisor;
use crate::ops::rowwise::checks::check_apart;
use crate::reference::recurrent as reference;
use crate::{Activation, Device, Result, Tensor};

/// What [`Device::convolve`] applies.
#[derive(Clone, Debug)]
#[must_use]
pub struct Convolution {
    weights: Tensor,
    activation: Option<Activation>,
}

impl Convolution {
    /// With F32 `weights[channels, width]`, of which the last meets the token itself.
    pub fn new(weights: &Tensor) -> Self {
        Self { weights: weights.clone(), activation: None }
    }

    /// Applies an activation to the result.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }
}

impl Device {
    /// Convolves each channel of `x[sequences, tokens, channels]` along the tokens, into `y` of the same shape.
    ///
    /// `state[sequences, channels, width − 1]` has the values before the first token, oldest first. Any `new_state` gets those
    /// before the token that comes next, and must be other memory. All are F32s, with any strides.
    pub fn convolve(
        &self,
        x: &Tensor,
        convolution: &Convolution,
        state: &Tensor,
        y: &mut Tensor,
        new_state: Option<&mut Tensor>,
    ) -> Result<()> {
        let ([_, sequences, tokens, channels], [.., width]) =
            (x.layout().shape, convolution.weights.layout().shape);
        ensure!(width > 0, Shape, "a convolution needs a weight for each channel");
        let (of_tokens, of_states) =
            ([1, sequences, tokens, channels], [1, sequences, channels, width - 1]);
        let (x, y) = (operand(self, x, of_tokens, "x")?, operand(self, y, of_tokens, "y")?);
        let weights = operand(self, &convolution.weights, [1, 1, channels, width], "the weights")?;
        let state = operand(self, state, of_states, "the state")?;
        let new_state =
            new_state.map(|new| operand(self, new, of_states, "the new state")).transpose()?;
        check_apart(&y, [&x, &weights, &state].into_iter().chain(&new_state))?;
        new_state.iter().try_for_each(|new| check_apart(new, [&x, &weights, &state]))?;
        let (tasks, activation) = (
            tokens.div_ceil(THREAD_TOKENS) + new_state.as_ref().map_or(0, |_| width - 1),
            convolution.activation,
        );
        if [sequences, tasks, channels].contains(&0) {
            return Ok(());
        }

        if self.is_reference() {
            return self.submit_to_cpu(move |cpu| {
                let [outputs, after] = reference::convolve(
                    [&cpu.read(&state)?, &cpu.read(&x)?, &cpu.read(&weights)?],
                    activation,
                )?;
                cpu.write(&y, &outputs)?;
                new_state.iter().try_for_each(|new| cpu.write(new, &after))
            });
        }
        let channel_blocks = channels.div_ceil(THREADS as usize);
        let blocks = blocks_for(sequences.saturating_mul(tasks).saturating_mul(channel_blocks), 1)?;
        let [channels, tokens, width] = [channels, tokens, width].map(|extent| extent as u32);
        let shape = Shape {
            channels,
            tokens,
            width,
            channel_blocks: divisor(channel_blocks),
            tasks: divisor(tasks),
        };
        self.submit(move |queue| {
            let (new_state, activation) =
                (output(new_state.as_ref().unwrap_or(&y)), Activation::for_kernel(activation));
            let arguments = (
                input(&state),
                input(&x),
                input(&weights),
                output(&y),
                new_state,
                shape,
                activation,
            );
            // SAFETY: the shapes fit together, and there are tasks for a new state only if there is one.
            unsafe {
                queue.launch(
                    convolve(),
                    LaunchConfig::new(blocks, THREADS).overlapping(),
                    arguments,
                )
            }
        })
    }
}
