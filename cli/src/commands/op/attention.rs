//! Attention.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use qgemm::workload::{download, upload_as};
use qgemm::{AttentionKernel, AttentionOptions, DType, Tensor};

use super::session::{Allowed, Files, Session};
use crate::finite::position;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,

    /// The keys, which may have fewer heads than the queries X
    #[arg(value_name = "K.npy")]
    keys: PathBuf,

    /// The values
    #[arg(value_name = "V.npy")]
    values: PathBuf,

    /// The queries are the last tokens, and each sees no key after its own
    #[arg(long)]
    causal: bool,

    /// The last key that each token sees
    #[arg(long, value_name = "POSITIONS.npy", conflicts_with = "causal")]
    positions: Option<PathBuf>,

    /// What is added to the scores [tokens, keys]; -inf hides a key
    #[arg(long, value_name = "MASK.npy")]
    mask: Option<PathBuf>,

    /// What each product of a query and a key is multiplied by [default: 1/√channels]
    #[arg(long, allow_hyphen_values = true)]
    scale: Option<f32>,

    /// Turn each scaled product t into CAP · tanh(t / CAP)
    #[arg(long, value_name = "CAP", allow_hyphen_values = true)]
    soft_cap: Option<f32>,

    /// Multiply the mask by ALiBi's slope for each head; usually 8
    #[arg(long, value_name = "MAX_BIAS", requires = "mask", allow_hyphen_values = true)]
    alibi: Option<f32>,

    /// A score for each head, which takes its part of the weight but has no value
    #[arg(long, value_name = "SINKS.npy")]
    sinks: Option<PathBuf>,

    /// One of those that `qgemm kernels` lists [default: the fastest]
    #[arg(long, value_name = "NAME")]
    kernel: Option<AttentionKernel>,
}

impl Args {
    pub fn run(&self, session: &mut Session) -> Result<()> {
        let q = session.input(&self.files.x)?;
        let (k, v) = (
            read_as(session, &self.keys, DType::F16)?,
            read_as(session, &self.values, DType::F16)?,
        );
        let (rank, path) = (q.shape.len(), self.files.x.display());
        ensure!(
            (2..=4).contains(&rank),
            "{path} has shape {:?}, which is not [..., tokens, channels]",
            q.shape
        );

        let mut options = AttentionOptions::default()
            .soft_cap(self.soft_cap.unwrap_or(0.0))
            .alibi(self.alibi.unwrap_or(0.0));
        if self.causal {
            options = options.causal();
        }
        if let Some(path) = &self.positions {
            let positions = session.integers(path, &Allowed::Positions)?;
            options =
                options.positions(&q.tensor.device().upload(&positions.values, &positions.shape)?);
        }
        if let Some(path) = &self.mask {
            options = options.mask(&read_as(session, path, DType::F16)?);
        }
        if let Some(path) = &self.sinks {
            options = options.sinks(&read_as(session, path, DType::F32)?);
        }
        let options = self.kernel.into_iter().fold(options, AttentionOptions::kernel);
        let options = self.scale.into_iter().fold(options, AttentionOptions::scale);

        // The op gives tokens before heads. A view turns that into the order of the queries, as in PyTorch.
        let shape = [&q.shape[..rank - 1], &[v.shape().last().copied().unwrap_or(1)]].concat();
        let y = session.output(&self.files.output, q.tensor.dtype(), &shape)?;
        let mut out = y.reshape(&[&[1; 2][..4 - rank], &shape].concat())?.transpose(1, 2)?;
        session.compute(|device| device.attention_with(&q.tensor, &k, &v, &mut out, &options))
    }
}

/// The op takes these operands in one type only. No value may become infinite on the way to it.
fn read_as(session: &mut Session, path: &Path, dtype: DType) -> Result<Tensor> {
    let array = session.input(path)?;
    let values = download(&array.tensor)?;
    let converted = upload_as(array.tensor.device(), dtype, &values, array.tensor.shape())?;
    let overflows = |(before, after): (&f32, f32)| before.is_finite() && !after.is_finite();
    let index = values.iter().zip(download(&converted)?).position(overflows);
    if let Some(index) = index {
        bail!(
            "{}: the value at {:?} is too large for {dtype}",
            path.display(),
            position(index, &array.shape)
        );
    }
    Ok(converted)
}
