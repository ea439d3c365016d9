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
//! A thread's *task* is the outputs of a few tokens, which share most of their loads, or one value of the new state. Neighbouring
//! threads take neighbouring channels.

use core::array::from_fn;

use simt::space::Output;
use simt::{Parameter, fma, grid, kernel, thread};

use super::Floats;
use crate::activation::Activation;
use crate::divisor::Divisor;

/// The threads of a block.
pub const THREADS: u32 = 128;
/// The outputs of a task.
pub const THREAD_TOKENS: usize = 8;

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
    /// Those of a channel: for its outputs, and then for its new state if that is wanted.
    pub tasks: Divisor,
}

/// The states are `[1, sequences, channels, width − 1]`, `x` and `y` are `[1, sequences, tokens, channels]`, and the `weights`
/// `[1, 1, channels, width]`. Launch the blocks of the channels for each task of each sequence.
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
    let ((sequence, task), channel) =
        (shape.tasks.divide(line), block * THREADS + thread::thread_idx_x());
    let value = |place: u32| {
        let in_the_state = state.at([0, sequence, channel, place]);
        let token = place.checked_sub(shape.width - 1);
        token.map_or(in_the_state, |token| x.at([0, sequence, token, channel])).load(0_u32)
    };
    grid::wait_for_previous();
    if channel >= shape.channels {
        return;
    }

    if let Some(place) = task.checked_sub(shape.tokens.div_ceil(THREAD_TOKENS as u32)) {
        new_state.at([0, sequence, channel, place]).store(0_u32, value(shape.tokens + place));
        return;
    }
    /// So many taps have their loads under way together, which are all that today's models have.
    const AT_ONCE: usize = 4;
    let (first_token, mut sums) = (task * THREAD_TOKENS as u32, [0.0; THREAD_TOKENS]);
    for first in (0..shape.width).step_by(AT_ONCE) {
        let has_tap = |i: usize| first + (i as u32) < shape.width;
        let taps: [f32; AT_ONCE] = from_fn(|i| {
            if has_tap(i) { weights.at([0, 0, channel, first + i as u32]).load(0_u32) } else { 0.0 }
        });
        let window: [f32; THREAD_TOKENS + AT_ONCE - 1] =
            from_fn(|i| match first_token + first + i as u32 {
                place if place < shape.width - 1 + shape.tokens => value(place),
                _ => 0.0,
            });
        for tap in 0..AT_ONCE {
            if has_tap(tap) {
                sums = from_fn(|token| fma(taps[tap], window[token + tap], sums[token]));
            }
        }
    }
    for (token, &output) in (first_token..).zip(&activation.apply(sums)) {
        if token < shape.tokens {
            y.at([0, sequence, token, channel]).store(0_u32, output);
        }
    }
}
