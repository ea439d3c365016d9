//! A short convolution along the tokens, with weights of its own for each channel.
//!
//! A token needs the few before it. For the first ones, those are the *state* that the last call left. So each channel is one line
//! of values, of which the last few are the next state:
//!
//! ```text
//! a channel   |s0 s1 s2|x0 x1 x2 x3 x4|
//! output 0     ^^ ^^ ^^ ^^
//! new state                   ^^ ^^ ^^
//! ```
//!
//! A thread owns one output or one value of the new state, and neighbouring threads take neighbouring channels.

use simt::space::Output;
use simt::{Parameter, fma, grid, kernel, thread};

use super::Floats;
use crate::activation::Activation;
use crate::divisor::Divisor;

/// The threads of a block.
pub const THREADS: u32 = 128;

/// The sizes of a convolution.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Shape {
    /// The channels of a token.
    pub channels: u32,
    /// The tokens of a sequence.
    pub tokens: u32,
    /// The weights of a channel, which are one more than its state.
    pub width: u32,
    /// The blocks that the channels take.
    pub channel_blocks: Divisor,
    /// The tokens, and the values of a channel's new state if that is wanted.
    pub results: Divisor,
}

/// The states are `[1, sequences, channels, width − 1]`, `x` and `y` are `[1, sequences, tokens, channels]`, and the `weights`
/// `[1, 1, channels, width]`. Launch the blocks of the channels for each result of each sequence.
#[kernel(max_threads = THREADS)]
pub fn convolve(
    state: Floats,
    x: Floats,
    weights: Floats,
    y: Floats<Output>,
    new_state: Floats<Output>,
    shape: Shape,
    activation: Activation,
) {
    grid::allow_next();
    let (line, block) = shape.channel_blocks.divide(thread::block_idx_x());
    let ((sequence, result), channel) =
        (shape.results.divide(line), block * THREADS + thread::thread_idx_x());
    let value = |place: u32| match place.checked_sub(shape.width - 1) {
        None => state.at([0, sequence, channel, place]).load(0_u32),
        Some(token) => x.at([0, sequence, token, channel]).load(0_u32),
    };
    grid::wait_for_previous();
    if channel >= shape.channels {
        return;
    }

    if let Some(place) = result.checked_sub(shape.tokens) {
        new_state.at([0, sequence, channel, place]).store(0_u32, value(result));
        return;
    }
    /// So many taps have their loads under way together, which are all that today's models have.
    const AT_ONCE: u32 = 4;
    let mut sum = 0.0;
    for first in (0..shape.width).step_by(AT_ONCE as usize) {
        let taps: [[f32; 2]; AT_ONCE as usize] = core::array::from_fn(|i| match first + i as u32 {
            tap if tap < shape.width => {
                [weights.at([0, 0, channel, tap]).load(0_u32), value(result + tap)]
            }
            _ => [0.0; 2],
        });
        sum = taps.iter().fold(sum, |sum, &[weight, value]| fma(weight, value, sum));
    }
    let [output] = activation.apply([sum]);
    y.at([0, sequence, result, channel]).store(0_u32, output);
}
