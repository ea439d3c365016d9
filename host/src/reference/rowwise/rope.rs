//! Rotary position embedding.

use std::f64::consts::TAU;

use kernels::rotation::Axes;
use rayon::prelude::*;

use super::Array;
use crate::Result;
use crate::reference::host_buffer_from;

/// The numbers that say how a head turns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rotation {
    pub is_neox: bool,
    pub axes: Axes,
    pub base: f64,
    pub frequency_scale: f64,
    pub magnitude: f64,
    pub yarn: Option<Yarn>,
    /// Whether YaRN's ramp is widened to start and end on whole pairs.
    pub rounds_ramp: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Yarn {
    pub original_context: f64,
    pub strength: f64,
    /// The turns in that context above which a pair counts as fast, and below which as slow.
    pub betas: [f64; 2],
}

impl Rotation {
    /// What the frequencies of fast pairs and of slow ones are multiplied by.
    pub fn scales(&self) -> [f64; 2] {
        let (strength, scale) = (self.yarn.map_or(0.0, |yarn| yarn.strength), self.frequency_scale);
        [(1.0 - strength) * scale + strength, scale]
    }

    /// The last fast pair of `channels`, and how many more it takes to reach the slow ones.
    pub fn ramp(&self, channels: usize) -> [f64; 2] {
        let Some(Yarn { original_context, betas, .. }) = self.yarn else { return [0.0, 1.0] };
        let channels = channels as f64;
        let [fast, slow] = betas.map(|turns| {
            channels * (original_context / (TAU * turns)).ln() / (2.0 * self.base.ln())
        });
        let [fast, slow] =
            if self.rounds_ramp { [fast.floor(), slow.ceil()] } else { [fast, slow] };
        let start = fast.max(0.0);
        [start, (slow.min(channels - 1.0) - start).max(0.001)]
    }

    /// What the results are multiplied by.
    pub fn gain(&self) -> f64 {
        self.magnitude * self.yarn.map_or(1.0, |_| 1.0 - 0.1 * self.frequency_scale.ln())
    }
}

/// Turns all channels of `x[batch, token, head]` by `positions[axis, batch, token]`.
pub fn rotate(
    x: &mut Array,
    positions: &Array<i64>,
    rotation: Rotation,
    factors: Option<Array>,
) -> Result<()> {
    let [_, tokens, heads, channels] = x.shape;
    let ([fast, slow], [start, length]) = (rotation.scales(), rotation.ramp(channels));
    let frequency = |pair: usize| {
        let factor = factors.as_ref().map_or(1.0, |factors| factors.values[pair].into());
        let ramp = ((pair as f64 - start) / length).clamp(0.0, 1.0);
        let original = rotation.base.powf(-2.0 * pair as f64 / channels as f64) / factor;
        original * (fast + ramp * (slow - fast))
    };
    let (frequencies, gain) = (host_buffer_from(channels / 2, frequency)?, rotation.gain());

    x.values.par_chunks_mut(heads * channels).enumerate().for_each(|(token, values)| {
        for (pair, frequency) in frequencies.iter().enumerate() {
            let axis = rotation.axes.of(pair as u32) as usize;
            let position = positions.row([axis, token / tokens, token % tokens])[0] as f64;
            let (sin, cos) = (position * frequency).sin_cos();
            let (i, j) = if rotation.is_neox {
                (pair, pair + channels / 2)
            } else {
                (2 * pair, 2 * pair + 1)
            };
            for head in values.chunks_mut(channels) {
                let (a, b) = (gain * f64::from(head[i]), gain * f64::from(head[j]));
                (head[i], head[j]) = ((a * cos - b * sin) as f32, (a * sin + b * cos) as f32);
            }
        }
    });
    Ok(())
}
