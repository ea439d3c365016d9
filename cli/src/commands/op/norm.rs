//! RMSNorm and LayerNorm.

use std::path::PathBuf;

use anyhow::Result;
use qgemm::{DType, Device, Norm, Tensor};

use super::array::Array;
use super::session::{Files, Session};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,

    /// What is added under the square root
    #[arg(long, default_value = "1e-5", allow_hyphen_values = true)]
    eps: f32,

    /// Multiply the result by this
    #[arg(long, value_name = "G.npy")]
    gain: Option<PathBuf>,

    /// Then add this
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
        let (gain, bias) = (session.optional(&self.gain)?, session.optional(&self.bias)?);
        let residual = session.optional(&self.residual)?;
        let rows = x.broadcast_with_all(&residual)?;
        let x = x.expanded(&rows)?;
        let residual = residual.map(|residual| residual.expanded(&rows)).transpose()?;
        let shape = x.broadcast_with_all(gain.iter().chain(&bias))?;

        let mut sum = match &self.sum {
            Some(path) => session.output(path, x.tensor.dtype(), &rows)?,
            None => x.tensor.clone(),
        };
        let mut y = session.output(&self.files.output, x.tensor.dtype(), &shape)?;
        let mut normalize = |device: &Device, norm: &Norm, y: &mut Tensor| match &residual {
            Some(residual) => device.add_norm(&x.tensor, &residual.tensor, norm, &mut sum, y),
            None => device.norm(&x.tensor, norm, y),
        };
        let is_one_row = |weights: &Array| weights.shape == [x.extent(0)];
        session.compute(|device| {
            let norm = kind(self.eps);
            if gain.iter().chain(&bias).all(is_one_row) {
                let norm = gain.iter().fold(norm, |norm, gain| norm.gain(&gain.tensor));
                let norm = bias.iter().fold(norm, |norm, bias| norm.bias(&bias.tensor));
                return Ok(normalize(device, &norm, &mut y)?);
            }
            // The norm's kernel takes only a value for each column, so other weights come after it.
            let mut normed = Array::zeros(device, DType::F32, &rows, &x.name)?;
            normalize(device, &norm, &mut normed.tensor)?;
            let mut normed = normed.expanded(&shape)?.tensor;
            if let Some(gain) = gain {
                device.mul(&normed.clone(), &gain.repeating_over(&shape, 0)?, &mut normed)?;
            }
            if let Some(bias) = bias {
                device.add(&normed.clone(), &bias.repeating_over(&shape, 0)?, &mut normed)?;
            }
            Ok(device.copy(&normed, &mut y)?)
        })
    }
}
