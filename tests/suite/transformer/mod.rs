//! Transformers, from a feed-forward up to whole models, against their formulas in f64.

mod blocks;
mod formulas;
mod refusals;
mod sessions;

use anyhow::{Context, Result, ensure};
use models::Model;
use models::synthetic::Synthetic;
use qgemm::gguf::Gguf;
use qgemm::reference::Accuracy;
use qgemm::{Device, DeviceSpec};
use workload::Precision;

pub const CASES: [&[crate::Case]; 3] = [blocks::CASES, sessions::CASES, refusals::CASES];

/// By way of a file.
fn load(device: &Device, source: &Synthetic) -> Result<Model> {
    let file = tempfile::NamedTempFile::new()?;
    source.save(file.path())?;
    Ok(Model::load(device, &Gguf::open(file.path())?)?)
}

/// Checks a result that has been through this many `matmuls`. Each may add the error that a matmul is
/// allowed. On `cpu` it adds next to none, and only the cache's f16s are felt.
fn check(device: &Device, found: &[f32], expected: &[Vec<f64>], matmuls: usize) -> Result<()> {
    let is_reference = device.info().spec == DeviceSpec::Cpu;
    let limit = matmuls as f64 * if is_reference { 1e-7 } else { Precision::NMSE };
    let expected: Vec<_> = expected.concat().into_iter().map(|value| value as f32).collect();
    let Accuracy { nmse, max_error, .. } = Accuracy::of(found, &expected)?;
    ensure!(nmse < limit, "the NMSE is {nmse:.2e}, not under {limit:.0e}");
    let squares: f64 = expected.iter().map(|&value| f64::from(value).powi(2)).sum();
    let bound = 6.0 * (limit * squares / expected.len() as f64).sqrt();
    ensure!(max_error < bound, "an output is off by {max_error:.2e}, not under {bound:.2e}");
    Ok(())
}

fn is_refused<T>(result: Result<T, impl ToString>, phrase: &str) -> Result<()> {
    let message = result.err().with_context(|| format!("no error for {phrase:?}"))?.to_string();
    ensure!(message.contains(phrase), "no {phrase:?} in {message:?}");
    Ok(())
}
