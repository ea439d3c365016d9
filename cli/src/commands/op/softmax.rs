//! Softmax.

use std::path::PathBuf;

use anyhow::Result;
use qgemm::Softmax;

use super::session::{Files, Session};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,

    /// What X is multiplied by
    #[arg(long, default_value_t = 1.0, allow_hyphen_values = true)]
    scale: f32,

    /// What is added then; -inf hides a value
    #[arg(long, value_name = "MASK.npy")]
    mask: Option<PathBuf>,

    /// Multiply the mask by ALiBi's slope for each head of X[batch, head, query, key]; usually 8
    #[arg(long, value_name = "MAX_BIAS", requires = "mask", allow_hyphen_values = true)]
    alibi: Option<f32>,

    /// A score for each head, which takes its part of the total but has no output
    #[arg(long, value_name = "SINKS.npy")]
    sinks: Option<PathBuf>,
}

impl Args {
    pub fn run(&self, session: &mut Session) -> Result<()> {
        let x = session.input(&self.files.x)?;
        let options = Softmax::default().scale(self.scale).alibi(self.alibi.unwrap_or(0.0));
        let options = session.optional(&self.mask, &x)?.iter().fold(options, Softmax::mask);
        let options = session.optional(&self.sinks, &x)?.iter().fold(options, Softmax::sinks);
        session.compute_like(&x, &self.files.output, |device, y| {
            device.softmax(&x.tensor, &options, y)
        })
    }
}
