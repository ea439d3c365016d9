//! Rotary position embedding.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use qgemm::Rope;

use super::rows::{Positions, for_each_row};
use super::session::{Allowed, Files, Session};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,

    #[command(flatten)]
    positions: Positions,

    /// Pair channel i with i + n/2, rather than 2i with 2i + 1
    #[arg(long)]
    neox: bool,

    /// Pair i of n channels turns by position · base^(-2i/n)
    #[arg(long, default_value_t = 10000.0)]
    base: f32,

    /// Turn only the first N channels of each head [default: all]
    #[arg(long, value_name = "N")]
    channels: Option<usize>,

    /// A divisor for each pair's frequency
    #[arg(long, value_name = "F.npy")]
    freq_factors: Option<PathBuf>,

    /// What all frequencies are multiplied by
    #[arg(long, value_name = "SCALE", default_value_t = 1.0)]
    freq_scale: f32,

    /// What the channels that turn are multiplied by
    #[arg(long, default_value_t = 1.0)]
    magnitude: f32,

    /// Use YaRN, for a model that was trained on this many tokens
    #[arg(long, value_name = "CONTEXT")]
    yarn: Option<u32>,

    /// How far YaRN spares fast pairs from the frequency scale
    #[arg(long, value_name = "STRENGTH", default_value_t = 1.0, requires = "yarn")]
    yarn_strength: f32,

    /// A pair is fast if it makes more turns than this in that context
    #[arg(long, value_name = "TURNS", default_value_t = 32.0, requires = "yarn")]
    beta_fast: f32,

    /// A pair is slow if it makes fewer turns than this
    #[arg(long, value_name = "TURNS", default_value_t = 1.0, requires = "yarn")]
    beta_slow: f32,
}

impl Args {
    pub fn run(&self, session: &mut Session) -> Result<()> {
        let x = session.input(&self.files.x)?;
        let (name, shape) = (&x.name, &x.shape);
        ensure!(shape.len() >= 3, "{name} has shape {shape:?}, not [tokens, heads, channels]");
        let positions = self.positions.read(session, &x, x.extent(2), &Allowed::Positions)?;
        let tokens = positions.broadcast_with(x.leading(2), &format!("the tokens in {name}"))?;
        let shape = [&tokens[..], &[x.extent(1), x.extent(0)]].concat();
        let x = x.expanded(&shape)?;
        let positions = for_each_row(positions, &tokens, &x.tensor, 2)?;

        let rope = if self.neox { Rope::neox(self.base) } else { Rope::normal(self.base) };
        let rope = rope.frequency_scale(self.freq_scale).magnitude(self.magnitude);
        let rope = self.channels.into_iter().fold(rope, Rope::channels);
        let rope = self.yarn.into_iter().fold(rope, |rope, context| {
            rope.yarn(context, self.yarn_strength, self.beta_fast, self.beta_slow)
        });
        let pairs = [self.channels.unwrap_or(x.extent(0)) / 2];
        let rope = match session.optional(&self.freq_factors)? {
            Some(factors) => {
                rope.frequency_factors(&factors.broadcast_to(&pairs, "the pairs")?.tensor)
            }
            None => rope,
        };
        session.compute_like(&x, &self.files.output, |device, y| {
            device.rope(&x.tensor, &positions, &rope, y)
        })
    }
}
