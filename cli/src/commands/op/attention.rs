//! Attention.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use qgemm::{AttentionKernel, AttentionOptions, f16};

use super::array::{Array, broadcast, padded};
use super::session::{Allowed, Files, Session, read_mask};
use crate::files::npy::{self, Floats};
use crate::finite::position;
use crate::memory::reserved;

/// Masks use this and anything lower in place of −∞, which is the only one of them that f16 has.
const HIDDEN: f32 = -1e9;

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

    /// What is added to the scores [tokens, keys], where -1e9 or less hides a key; or bool, where
    /// False does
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
        let (name, shape) = (&q.name, &q.shape);
        ensure!(
            shape.len() >= 2,
            "{name} has shape {shape:?}, which is not [..., tokens, channels]"
        );
        let (k, v) = (read_halves(session, &self.keys)?, read_halves(session, &self.values)?);
        let mask = self.mask.as_ref().map(|path| self.read_mask(session, path)).transpose()?;

        let (cache, scores) = shapes(&q, &k, &v, mask.as_ref())?;
        let rank = scores.len();
        let [batches, heads, tokens, _] = padded(&scores, 4)[..] else {
            bail!("the scores have shape {scores:?}, but attention takes at most 4 dimensions");
        };
        let with_channels = |array: Array, rows: &[usize]| {
            let shape = [rows, &[array.extent(0)]].concat();
            array.expanded(&shape).map(|array| array.tensor)
        };
        let shape = [&scores[..rank - 1], &[v.extent(0)]].concat();
        let q = with_channels(q, &scores[..rank - 1])?;
        let (k, v) = (with_channels(k, &cache)?, with_channels(v, &cache)?);

        let mut options = AttentionOptions::default()
            .soft_cap(self.soft_cap.unwrap_or(0.0))
            .alibi(self.alibi.unwrap_or(0.0));
        if self.causal {
            options = options.causal();
        }
        if let Some(path) = &self.positions {
            let positions = session.integers(path, &Allowed::Positions)?;
            options = options
                .positions(&positions.broadcast_to(&[batches, tokens], "the tokens")?.tensor);
        }
        if let Some(mask) = mask {
            options = options.mask(&mask.repeating_over(&scores, 2)?);
        }
        if let Some(path) = &self.sinks {
            let npy::Array { shape, values } = npy::read_f32s(path)?;
            let sinks = session.upload(path, shape, &values)?;
            options = options.sinks(&sinks.broadcast_to(&[heads], "the heads")?.tensor);
        }
        let options = self.kernel.into_iter().fold(options, AttentionOptions::kernel);
        let options = self.scale.into_iter().fold(options, AttentionOptions::scale);

        // The op gives tokens before heads. A view turns that into the order of the queries, as in PyTorch.
        let y = session.output(&self.files.output, q.dtype(), &shape)?;
        let mut out = y.reshape(&padded(&shape, 4))?.transpose(1, 2)?;
        session.compute(|device| Ok(device.attention_with(&q, &k, &v, &mut out, &options)?))
    }

    fn read_mask(&self, session: &mut Session, path: &Path) -> Result<Array> {
        let npy::Array { shape, mut values } = read_mask(path, self.alibi.is_some())?;
        values
            .iter_mut()
            .filter(|value| **value <= HIDDEN)
            .for_each(|value| *value = f32::NEG_INFINITY);
        let in_file = || format!("{}, in which {HIDDEN:e} or less hides a key", path.display());
        let halves = narrowed(&values, &shape).with_context(in_file)?;
        session.upload(path, shape, &halves)
    }
}

/// The shapes after broadcasting: of the keys and values but for their channels, and of the scores.
fn shapes(
    q: &Array,
    k: &Array,
    v: &Array,
    mask: Option<&Array>,
) -> Result<(Vec<usize>, Vec<usize>)> {
    let misfit = |first: &Array, second: &Array, parts: &str| {
        let [first, second] =
            [first, second].map(|array| format!("{} {:?}", array.name, array.shape));
        format!("the {parts} of {first} and {second} can't be broadcast together")
    };
    let keys = k.extent(1);
    let stacks =
        broadcast(k.leading(2), v.leading(2)).with_context(|| misfit(k, v, "batches and heads"))?;
    ensure!(
        v.extent(1) == keys,
        "{} has {keys} keys, but {} has {} values",
        k.name,
        v.name,
        v.extent(1)
    );

    // The one departure from NumPy: a head of keys may serve a group of heads of queries.
    let mut served = stacks.clone();
    if let Some(heads) = served.last_mut().filter(|heads| q.extent(2).is_multiple_of(**heads)) {
        *heads = q.extent(2);
    }
    let heads =
        broadcast(q.leading(2), &served).with_context(|| misfit(q, k, "batches and heads"))?;
    let mut scores = [heads, vec![q.extent(1), keys]].concat();
    if let Some(mask) = mask {
        scores = mask.broadcast_with(&scores, "the scores")?;
        let (name, columns) = (&mask.name, mask.extent(0));
        ensure!(
            scores.ends_with(&[keys]),
            "{name} has rows of {columns} values, but there is 1 key"
        );
    }
    Ok(([stacks, vec![keys]].concat(), scores))
}

/// The op takes keys and values in this type only.
fn read_halves(session: &mut Session, path: &Path) -> Result<Array> {
    let npy::Array { shape, values } = npy::read(path)?;
    let halves = match values {
        Floats::F16(halves) => halves,
        Floats::F32(values) => {
            narrowed(&values, &shape).with_context(|| path.display().to_string())?
        }
    };
    session.upload(path, shape, &halves)
}

/// No value may become infinite on the way.
fn narrowed(values: &[f32], shape: &[usize]) -> Result<Vec<f16>> {
    let mut halves = reserved(values.len())?;
    for (index, &value) in values.iter().enumerate() {
        let half = f16::from_f32(value);
        let fits = half.is_finite() == value.is_finite();
        ensure!(fits, "the value at {:?} is too large for F16", position(index, shape));
        halves.push(half);
    }
    Ok(halves)
}
