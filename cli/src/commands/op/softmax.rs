//! Softmax.

use std::path::PathBuf;

use anyhow::Result;
use qgemm::Softmax;

use super::session::{Files, Session, read_mask};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,

    /// What X is multiplied by
    #[arg(long, default_value_t = 1.0, allow_hyphen_values = true)]
    scale: f32,

    /// What is added then, where -inf hides a value; or bool, where False does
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
        let mut x = session.input(&self.files.x)?;
        let mut options = Softmax::default().scale(self.scale).alibi(self.alibi.unwrap_or(0.0));
        if let Some(path) = &self.mask {
            let mask = read_mask(path, self.alibi.is_some())?;
            let mask = session.upload(path, mask.shape, &mask.values)?;
            let shape = x.broadcast_with_all([&mask])?;
            options = options.mask(&mask.repeating_over(&shape, 1)?);
            x = x.expanded(&shape)?;
        }
        if let Some(sinks) = session.optional(&self.sinks)? {
            options = options.sinks(&sinks.broadcast_to(&[x.extent(2)], "the heads")?.tensor);
        }
        session.compute_like(&x, &self.files.output, |device, y| {
            device.softmax(&x.tensor, &options, y)
        })
    }
}
