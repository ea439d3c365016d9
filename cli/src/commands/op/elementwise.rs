//! Arithmetic, conversion and activations.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use qgemm::{Activation, DType, Device, Tensor};

use super::session::{Files, Session};

#[derive(clap::Args)]
pub struct Binary {
    #[command(flatten)]
    files: Files,

    /// Each of its extents must divide that of X
    #[arg(value_name = "OTHER.npy")]
    other: PathBuf,
}

type BinaryOp = fn(&Device, &Tensor, &Tensor, &mut Tensor) -> qgemm::Result<()>;

impl Binary {
    pub fn run(&self, session: &mut Session, op: BinaryOp) -> Result<()> {
        let x = session.input(&self.files.x)?;
        let other = session.operand(&self.other, &x)?;
        session.compute_like(&x, &self.files.output, |device, y| op(device, &x.tensor, &other, y))
    }
}

#[derive(clap::Args)]
pub struct Scale {
    #[command(flatten)]
    files: Files,

    /// What X is multiplied by
    #[arg(long, default_value_t = 1.0, allow_hyphen_values = true)]
    factor: f32,

    /// What is added then
    #[arg(long, default_value_t = 0.0, allow_hyphen_values = true)]
    shift: f32,
}

impl Scale {
    pub fn run(&self, session: &mut Session) -> Result<()> {
        let x = session.input(&self.files.x)?;
        session.compute_like(&x, &self.files.output, |device, y| {
            device.scale(&x.tensor, self.factor, self.shift, y)
        })
    }
}

#[derive(clap::Args)]
pub struct Convert {
    #[command(flatten)]
    files: Files,

    /// F16 or F32 [default: that of X]
    #[arg(long = "type", value_name = "TYPE")]
    dtype: Option<DType>,
}

impl Convert {
    pub fn run(&self, session: &mut Session) -> Result<()> {
        let x = session.input(&self.files.x)?;
        let dtype = self.dtype.unwrap_or(x.tensor.dtype());
        let can_save = matches!(dtype, DType::F16 | DType::F32);
        ensure!(can_save, "an .npy file can't hold {dtype} values; the choices are F16 and F32");
        let mut y = session.output(&self.files.output, dtype, &x.shape)?;
        session.compute(|device| device.copy(&x.tensor, &mut y))
    }
}

#[derive(clap::Args)]
pub struct Activate {
    #[command(flatten)]
    files: Files,

    /// Add this to X first
    #[arg(long, value_name = "B.npy")]
    bias: Option<PathBuf>,
}

impl Activate {
    pub fn run(&self, session: &mut Session, activation: Activation) -> Result<()> {
        let x = session.input(&self.files.x)?;
        let bias = session.optional(&self.bias, &x)?;
        session.compute_like(&x, &self.files.output, |device, y| match &bias {
            Some(bias) => device.activate_biased(activation, &x.tensor, bias, y),
            None => device.activate(activation, &x.tensor, y),
        })
    }
}

#[derive(clap::Args)]
pub struct Gated {
    #[command(flatten)]
    files: Files,

    /// What the activation is multiplied by [default: the second half of each row of X]
    #[arg(value_name = "UP.npy")]
    up: Option<PathBuf>,
}

impl Gated {
    pub fn run(&self, session: &mut Session, activation: Activation) -> Result<()> {
        let mut x = session.input(&self.files.x)?;
        let up = if let Some(up) = session.optional(&self.up, &x)? {
            up
        } else {
            let (last, width) = (x.tensor.shape().len() - 1, x.shape.pop().unwrap_or_default());
            let name = self.files.x.display();
            ensure!(width.is_multiple_of(2), "{name} has rows of {width}, which have no halves");
            let up = x.tensor.narrow(last, width / 2..width)?;
            x.tensor = x.tensor.narrow(last, 0..width / 2)?;
            x.shape.push(width / 2);
            up
        };
        session.compute_like(&x, &self.files.output, |device, y| {
            device.activate_gated(activation, &x.tensor, &up, y)
        })
    }
}
