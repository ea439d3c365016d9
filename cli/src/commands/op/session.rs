//! What all operators share: reading their inputs onto the device, and saving their results.

use std::fmt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use qgemm::{DType, Device, Tensor, f16};
use serde::Serialize;

use crate::console::notice;
use crate::files::npy;
use crate::files::output::Output;
use crate::finite::{position, require_finite};
use crate::text::{listed, printable};

/// The arguments that every operator has.
#[derive(clap::Args)]
pub struct Files {
    /// The input
    #[arg(value_name = "X.npy")]
    pub x: PathBuf,

    /// Where to save the result
    #[arg(short, long, value_name = "Y.npy")]
    pub output: PathBuf,
}

/// An array on the device.
#[derive(Clone)]
pub struct Array {
    /// With any dimensions past four folded into the first.
    pub tensor: Tensor,
    /// As its file has it.
    pub shape: Vec<usize>,
}

/// One run of an operator. Nothing is written until [`save`](Self::save).
pub struct Session {
    device: Device,
    inputs: Vec<PathBuf>,
    results: Vec<(PathBuf, Array)>,
}

impl Session {
    pub fn new(device: Device) -> Self {
        Self { device, inputs: Vec::new(), results: Vec::new() }
    }

    /// Floats, which are f16s if the file's are and otherwise f32s.
    pub fn input(&mut self, path: &Path) -> Result<Array> {
        self.inputs.push(path.to_owned());
        let (npy::Array { shape, values }, is_half) = npy::read_and_tell_half(path)?;
        let tensor = if is_half {
            let halves: Vec<_> = values.into_iter().map(f16::from_f32).collect();
            self.device.upload(&halves, &folded(&shape))
        } else {
            self.device.upload(&values, &folded(&shape))
        };
        Ok(Array { tensor: tensor.with_context(|| path.display().to_string())?, shape })
    }

    /// Floats that may repeat to fill `x`.
    pub fn operand(&mut self, path: &Path, x: &Array) -> Result<Tensor> {
        let Array { tensor, shape } = self.input(path)?;
        // Dimensions that are folded into one can only repeat together.
        let [ours, theirs] =
            [&shape, &x.shape].map(|shape| &shape[..shape.len().saturating_sub(3)]);
        let ours = &ours[ours.iter().take_while(|&&extent| extent == 1).count()..];
        ensure!(
            ours.len().max(theirs.len()) <= 1 || theirs.ends_with(ours),
            "{} has shape {shape:?}, but X has {:?}; past four dimensions, the slowest must match",
            path.display(),
            x.shape
        );
        Ok(tensor)
    }

    pub fn optional(&mut self, path: &Option<PathBuf>, x: &Array) -> Result<Option<Tensor>> {
        path.as_ref().map(|path| self.operand(path, x)).transpose()
    }

    /// Integers, all of which must be among the `allowed`.
    pub fn integers(&mut self, path: &Path, allowed: &Allowed) -> Result<npy::Array<i32>> {
        self.inputs.push(path.to_owned());
        let npy::Array { shape, values } = npy::read_integers(path)?;
        let narrow = |(index, value): (usize, i128)| {
            let at = || format!("{}: the value at {:?}", path.display(), position(index, &shape));
            allowed.check(value).with_context(at)
        };
        Ok(npy::Array {
            values: values.into_iter().enumerate().map(narrow).collect::<Result<_>>()?,
            shape,
        })
    }

    /// Zeros, which will be saved to `path` once the operator has filled them.
    pub fn output(&mut self, path: &Path, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let tensor = self.device.zeros(dtype, &folded(shape))?;
        self.results.push((path.to_owned(), Array { tensor: tensor.clone(), shape: shape.into() }));
        Ok(tensor)
    }

    /// Runs `op` with an output of the type and shape of `x`.
    pub fn compute_like(
        &mut self,
        x: &Array,
        path: &Path,
        op: impl FnOnce(&Device, &mut Tensor) -> qgemm::Result<()>,
    ) -> Result<()> {
        let mut y = self.output(path, x.tensor.dtype(), &x.shape)?;
        self.compute(|device| op(device, &mut y))
    }

    /// Runs `op`, and names the inputs if it refuses them.
    pub fn compute(&self, op: impl FnOnce(&Device) -> qgemm::Result<()>) -> Result<()> {
        op(&self.device)
            .with_context(|| listed(&Vec::from_iter(self.inputs.iter().map(|path| path.display()))))
    }

    /// Writes the results. The report is of the last.
    pub fn save(self) -> Result<Report> {
        if let [(first, _), (second, _)] = &self.results[..] {
            let is_same = path::absolute(first)? == path::absolute(second)?;
            ensure!(!is_same, "both results would be saved to {}", first.display());
        }
        let outputs = self.results.iter().map(|(path, _)| Output::new(path, &self.inputs));
        for (output, (path, array)) in
            outputs.collect::<Result<Vec<_>>>()?.into_iter().zip(&self.results)
        {
            let Array { tensor, shape } = array;
            let values = if tensor.dtype() == DType::F16 {
                let halves = tensor.to_vec()?;
                output.write(|out| npy::write_halves(out, shape, &halves))?;
                halves.into_iter().map(f32::from).collect()
            } else {
                let values = tensor.to_vec()?;
                output.write(|out| npy::write(out, shape, &values))?;
                values
            };
            if let Err(problem) = require_finite(&values, 0, shape) {
                notice(format_args!("warning: {}: {problem}", path.display()));
            }
        }
        let (path, Array { tensor, shape }) = self.results.last().context("there is no result")?;
        Ok(Report {
            device: self.device.info().spec.to_string(),
            output: path.display().to_string(),
            dtype: if tensor.dtype() == DType::F16 { "float16" } else { "float32" },
            shape: shape.clone(),
        })
    }
}

/// What an integer may be. The library lets indices be anything, since it can't see them; a file's can
/// be checked.
pub enum Allowed {
    Positions,
    /// The rows of a table that has this many.
    Rows(usize),
}

impl Allowed {
    pub fn check(&self, value: i128) -> Result<i32> {
        if let Self::Rows(rows) = *self
            && !(0..rows as i128).contains(&value)
        {
            bail!("{value} is no row of a table of {rows}");
        }
        i32::try_from(value).ok().with_context(|| format!("{value} doesn't fit in 32 bits"))
    }
}

/// `shape` in at most four dimensions.
pub fn folded(shape: &[usize]) -> Vec<usize> {
    let Some(extra @ 1..) = shape.len().checked_sub(4) else { return shape.to_vec() };
    [&[shape[..=extra].iter().product()], &shape[extra + 1..]].concat()
}

#[derive(Serialize)]
pub struct Report {
    device: String,
    output: String,
    #[serde(rename = "type")]
    dtype: &'static str,
    shape: Vec<usize>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "wrote {}: {} {:?}", printable(&self.output), self.dtype, self.shape)
    }
}
