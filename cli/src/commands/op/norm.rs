//! RMSNorm and LayerNorm.

use std::path::PathBuf;

use anyhow::Result;
use qgemm::Norm;

use super::session::{Files, Session};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,

    /// What is added under the square root
    #[arg(long, default_value = "1e-5", allow_hyphen_values = true)]
    eps: f32,

    /// Multiply each row of the result by this
    #[arg(long, value_name = "G.npy")]
    gain: Option<PathBuf>,

    /// Then add this to each row
    #[arg(long, value_name = "B.npy")]
    bias: Option<PathBuf>,

    /// Add this to X first
    #[arg(long, value_name = "R.npy")]
    residual: Option<PathBuf>,

    /// Save X plus the residual too
    #[arg(long, value_name = "SUM.npy", requires = "residual")]
    sum: Option<PathBuf>,
}

impl Args {
    pub fn run(&self, session: &mut Session, kind: fn(f32) -> Norm) -> Result<()> {
        let x = session.input(&self.files.x)?;
        let norm = session.optional(&self.gain, &x)?.iter().fold(kind(self.eps), Norm::gain);
        let norm = session.optional(&self.bias, &x)?.iter().fold(norm, Norm::bias);
        let residual = session.optional(&self.residual, &x)?;
        let mut sum = match &self.sum {
            Some(path) => session.output(path, x.tensor.dtype(), &x.shape)?,
            None => x.tensor.clone(),
        };
        session.compute_like(&x, &self.files.output, |device, y| match &residual {
            Some(residual) => device.add_norm(&x.tensor, residual, &norm, &mut sum, y),
            None => device.norm(&x.tensor, &norm, y),
        })
    }
}
