//! What all operators share: reading their inputs onto the device, and saving their results.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use qgemm::blocks::Block;
use qgemm::{DType, Device, Tensor, f16};
use serde::Serialize;

use super::array::{Array, folded};
use crate::console::notice;
use crate::files::npy::{self, Floats};
use crate::files::output::{Fill, Output};
use crate::finite::require_finite;
use crate::text::{listed, printable};

/// The arguments that every operator has.
#[derive(clap::Args)]
pub struct Files {
    /// The input; - is standard input
    #[arg(value_name = "X.npy")]
    pub x: PathBuf,

    /// Where to save the result; - is standard output
    #[arg(short, long, value_name = "Y.npy")]
    pub output: PathBuf,
}

/// One run of an operator. Nothing is written until [`save`](Self::save).
pub struct Session {
    device: Device,
    inputs: Vec<PathBuf>,
    results: Vec<(PathBuf, Array)>,
    /// One for each of the results, from when the computing starts.
    outputs: Vec<Output>,
}

impl Session {
    pub fn new(device: Device) -> Self {
        Self { device, inputs: Vec::new(), results: Vec::new(), outputs: Vec::new() }
    }

    /// Floats, which are f16s if the file's are and otherwise f32s.
    pub fn input(&mut self, path: &Path) -> Result<Array> {
        let npy::Array { shape, values } = npy::read(path)?;
        match values {
            Floats::F16(values) => self.upload(path, shape, &values),
            Floats::F32(values) => self.upload(path, shape, &values),
        }
    }

    pub fn optional(&mut self, path: &Option<PathBuf>) -> Result<Option<Array>> {
        path.as_ref().map(|path| self.input(path)).transpose()
    }

    /// Integers, all of which must be among the `allowed`.
    pub fn integers(&mut self, path: &Path, allowed: &Allowed) -> Result<Array> {
        let npy::Array { shape, values } = npy::read_integers(path, |value| allowed.check(value))?;
        self.upload(path, shape, &values)
    }

    /// The `values` that were read from `path`, which no result may then replace.
    pub fn upload(
        &mut self,
        path: &Path,
        shape: Vec<usize>,
        values: &[impl Block],
    ) -> Result<Array> {
        self.inputs.push(path.to_owned());
        let name = path.display().to_string();
        let tensor = self.device.upload(values, &folded(&shape)).with_context(|| name.clone())?;
        Ok(Array { tensor, shape, name })
    }

    /// Zeros, which will be saved to `path` once the operator has filled them.
    pub fn output(&mut self, path: &Path, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let array = Array::zeros(&self.device, dtype, shape, &path.display().to_string())?;
        self.results.push((path.to_owned(), array.clone()));
        Ok(array.tensor)
    }

    /// Runs `op` with an output of the type and shape of `x`.
    pub fn compute_like(
        &mut self,
        x: &Array,
        path: &Path,
        op: impl FnOnce(&Device, &mut Tensor) -> qgemm::Result<()>,
    ) -> Result<()> {
        let mut y = self.output(path, x.tensor.dtype(), &x.shape)?;
        self.compute(|device| Ok(op(device, &mut y)?))
    }

    /// Runs `op` if the results can be saved, and names the inputs if it refuses them.
    pub fn compute(&mut self, op: impl FnOnce(&Device) -> Result<()>) -> Result<()> {
        let paths = Vec::from_iter(self.results.iter().map(|(path, _)| path.as_path()));
        self.outputs = Output::several(&paths, &self.inputs)?;
        op(&self.device)
            .with_context(|| listed(&Vec::from_iter(self.inputs.iter().map(|path| path.display()))))
    }

    /// Writes all the results or none. The report is of the last.
    pub fn save(self) -> Result<Report> {
        let (_, Array { tensor, shape, name }) =
            self.results.last().context("there is no result")?;
        let report = Report {
            device: self.device.info().spec.to_string(),
            output: name.clone(),
            dtype: if tensor.dtype() == DType::F16 { "float16" } else { "float32" },
            shape: shape.clone(),
        };
        let fills = self.results.into_iter().map(|(_, array)| downloaded(array));
        Output::write_all(self.outputs.into_iter().zip(fills.collect::<Result<Vec<_>>>()?))?;
        Ok(report)
    }
}

/// What writes `array` as an `.npy` file. There is a warning if it isn't finite.
fn downloaded(Array { tensor, shape, name }: Array) -> Result<Fill<'static>> {
    let warn = |problem| notice(format_args!("warning: {name}: {problem}"));
    Ok(if tensor.dtype() == DType::F16 {
        let halves = tensor.to_vec::<f16>()?;
        require_finite(&halves, 0, &shape).unwrap_or_else(warn);
        Box::new(move |out| npy::write_halves(out, &shape, &halves))
    } else {
        let values = tensor.to_vec::<f32>()?;
        require_finite(&values, 0, &shape).unwrap_or_else(warn);
        Box::new(move |out| npy::write(out, &shape, &values))
    })
}

/// A mask of floats to add or of bool. ALiBi takes it for distances, which bool has none of.
pub fn read_mask(path: &Path, has_alibi: bool) -> Result<npy::Array<Vec<f32>>> {
    let npy::Array { shape, values: mask } = npy::read_mask(path)?;
    let has_distances = !(mask.is_bool && has_alibi);
    ensure!(has_distances, "{}: it holds bool, but ALiBi needs distances", path.display());
    Ok(npy::Array { shape, values: mask.addends })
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
