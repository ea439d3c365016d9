//! `qgemm check`: a model's own matrices, through the kernels and through the reference.

mod report;

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use qgemm::gguf::{Gguf, TensorView};
use qgemm::{DType, Device, DeviceSpec, MatmulKernel, WEIGHT_TYPES};

use self::report::{Checked, Report, Skipped};
use crate::console::{Console, notice, progress_bar};
use crate::device::DeviceChoice;
use crate::measure::{Speed, Stopwatch, Trial};
use crate::text::{printable, tensor_in};

/// The arguments of `qgemm check`.
#[derive(clap::Args)]
pub struct Args {
    /// The model, or any shard of a split one
    #[arg(value_name = "MODEL.gguf")]
    model: PathBuf,

    /// The numbers of tokens to multiply at once, such as 1,16
    #[arg(long, value_name = "TOKENS", value_delimiter = ',', default_value = "1")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    batch: Vec<u32>,
}

/// Prints a row for each matrix and batch, and then fails unless all weights were checked, and passed.
pub fn run(args: &Args, device: DeviceChoice, console: Console) -> Result<()> {
    let model = Gguf::open(&args.model)?;
    let (mut matrices, mut skipped, mut vectors) = (Vec::new(), Vec::new(), 0);
    for tensor in model.tensors() {
        if tensor.shape().len() < 2 {
            vectors += 1;
        } else if let Some(entry) = skip(tensor) {
            skipped.push(entry);
        } else {
            matrices.push(tensor);
        }
    }

    let device = device.open()?;
    if device.info().spec == DeviceSpec::Cpu {
        notice("cpu runs no kernels, so this compares the reference with itself; try sim or gpu");
    }
    let results = check_all(&device, &matrices, args)?;

    let (total, failed) = (results.len(), results.iter().filter(|row| !row.score.passed).count());
    let unchecked = skipped.iter().filter(|tensor| tensor.holds_weights).count();
    let passed = total > 0 && failed == 0 && unchecked == 0;
    let device = device.info().spec.to_string();
    console.print(&Report { device, results, skipped, vectors, passed })?;
    let file = args.model.display();
    ensure!(total > 0, "{file}: it has no matrix that can be checked");
    ensure!(failed == 0, "{file}: {failed} of {total} checks failed");
    let all = unchecked + matrices.len();
    ensure!(unchecked == 0, "{file}: {unchecked} of {all} matrices could not be checked");
    Ok(())
}

/// Why `tensor` can't be checked, if it can't.
fn skip(tensor: TensorView<'_>) -> Option<Skipped<'_>> {
    let (dtype, shape) = (tensor.dtype(), tensor.shape());
    let (reason, holds_weights) = if shape.contains(&0) {
        (format!("its shape, {shape:?}, is empty"), false)
    } else if matches!(dtype, DType::I8 | DType::I16 | DType::I32 | DType::I64) {
        (format!("it holds {dtype} integers, not weights"), false)
    } else if !WEIGHT_TYPES.contains(&dtype) {
        (format!("no kernel takes {dtype} weights"), true)
    } else {
        return None;
    };
    Some(Skipped { tensor: tensor.name(), reason, holds_weights })
}

/// A stack of matrices, such as a layer's experts, as one matrix.
fn all_rows(tensor: TensorView<'_>) -> Result<TensorView<'_>> {
    if tensor.shape().len() == 2 {
        return Ok(tensor);
    }
    let (rows, columns) = tensor.shape().split_at(tensor.shape().len() - 1);
    let shape = [rows.iter().product(), columns[0]];
    Ok(tensor.reshaped(&shape)?)
}

fn check_all<'a>(
    device: &Device,
    matrices: &[TensorView<'a>],
    args: &Args,
) -> Result<Vec<Checked<'a>>> {
    let batches = args.batch.iter().map(|&tokens| tokens as usize).collect();
    let mut checker = Checker { device, batches, speeds: HashMap::new() };
    let progress = progress_bar(matrices.iter().map(|matrix| matrix.data().len()).sum());
    let mut results = Vec::new();
    for &matrix in matrices {
        progress.set_message(printable(matrix.name()));
        let rows = checker.check(matrix).with_context(|| tensor_in(&args.model, matrix.name()))?;
        results.extend(rows);
        progress.inc(matrix.data().len() as u64);
    }
    Ok(results)
}

struct Checker<'d> {
    device: &'d Device,
    batches: Vec<usize>,
    /// A speed for each batch, or none off a GPU. Matrices of one type and shape share them.
    speeds: HashMap<(DType, [usize; 2]), Vec<Speed>>,
}

impl Checker<'_> {
    fn check<'a>(&mut self, tensor: TensorView<'a>) -> Result<Vec<Checked<'a>>> {
        let matrix = all_rows(tensor)?;
        let w = self.device.upload_weight(matrix)?;
        let kind @ (dtype, _) = (matrix.dtype(), [w.rows(), w.columns()]);
        if !self.speeds.contains_key(&kind) {
            self.speeds.insert(kind, self.time(matrix)?);
        }
        let check_batch = |(index, &batch)| {
            Ok(Checked {
                tensor: tensor.name(),
                r#type: dtype.name(),
                shape: tensor.shape().to_vec(),
                batch,
                kernel: self.device.matmul_kernel(DType::F32, batch, &w).map(MatmulKernel::name),
                score: Trial::new(matrix.into(), batch).score(self.device, &w, None)?,
                speed: self.speeds[&kind].get::<usize>(index).copied(),
            })
        };
        self.batches.iter().enumerate().map(check_batch).collect()
    }

    fn time(&self, matrix: TensorView<'_>) -> Result<Vec<Speed>> {
        let Some(stopwatch) = Stopwatch::new(self.device, matrix.into(), None)? else {
            return Ok(Vec::new());
        };
        self.batches.iter().map(|&tokens| stopwatch.speed(tokens, None)).collect()
    }
}
