//! Chapters 7 and 8.

use compat::f16;
use simt::sim::Operation::{Barrier, GlobalLoad};
use simt::{Global, GlobalMut, Half2, Kernel, LaunchConfig};

use super::{In, Out, ROUNDING, product, random, random_words, sum};
use crate::budget::Budget::{NoBankConflicts, NoWastedSectors, Requests};
use crate::failure::Outcome;
use crate::trial::Trial;

/// The rows that pass through a pipeline.
const STAGES: u32 = 5;

pub fn unpack(trial: &mut Trial, kernel: Kernel<(Global<u32>, GlobalMut<[Half2; 4]>)>) -> Outcome {
    let words = random_words(32, 1);
    let arguments = (trial.input(&words)?, trial.output("weights", 32)?);
    trial.launch(kernel, LaunchConfig::new(1, 32), arguments)?;
    let nibble = |i: usize| i % 8 / 2 + 4 * (i % 2);
    trial.expect::<f16>("weights", |i| f64::from(words[i / 8] >> (4 * nibble(i)) & 0xF) - 8.0, 0.0)
}

pub fn wide_loads(trial: &mut Trial, kernel: Kernel<(In, Out)>) -> Outcome {
    let x = random(4 * 256, 1);
    let arguments = (trial.input(&x)?, trial.output("sums", 256)?);
    trial.launch(kernel, LaunchConfig::new(2, 128), arguments)?;
    trial.expect::<f32>("sums", |i| sum(&x[4 * i..][..4]), ROUNDING)?;
    trial.within(&[Requests(GlobalLoad, 256 / 32), NoWastedSectors])
}

pub fn warp_sum(trial: &mut Trial, kernel: Kernel<(In, Out, u32)>) -> Outcome {
    let x = random(4 * 21, 1);
    let arguments = (trial.input(&x)?, trial.output("sums", 4)?, 21);
    trial.launch(kernel, LaunchConfig::new(4, 32), arguments)?;
    trial.expect::<f32>("sums", |i| sum(&x[21 * i..][..21]), ROUNDING)
}

/// Checks a block of `threads` that adds up so many `columns`.
fn add_columns(
    trial: &mut Trial,
    kernel: Kernel<(In, Out, u32)>,
    threads: u32,
    columns: usize,
) -> Outcome {
    let x = random(STAGES as usize * columns, 1);
    let arguments = (trial.input(&x)?, trial.output("sums", columns)?, STAGES);
    trial.launch(kernel, LaunchConfig::new(1, threads), arguments)?;
    trial.expect::<f32>("sums", |i| sum(x[i..].iter().step_by(columns)), ROUNDING)
}

pub fn double_buffer(trial: &mut Trial, kernel: Kernel<(In, Out, u32)>) -> Outcome {
    add_columns(trial, kernel, 64, 32)?;
    trial.within(&[Requests(Barrier, (2 * STAGES).into())])
}

pub fn swizzle(trial: &mut Trial, kernel: Kernel<(Global<u32>, GlobalMut<u32>)>) -> Outcome {
    let x = Vec::from_iter(0..8 * 32);
    let arguments = (trial.input(&x)?, trial.output("fragments", 4 * 32)?);
    trial.launch(kernel, LaunchConfig::new(1, 32), arguments)?;
    let word = |lane: usize, chunk: usize| x[lane / 4 * 32 + 4 * chunk + lane % 4];
    trial.expect::<u32>("fragments", |i| word(i / 4, i % 4).into(), 0.0)?;
    trial.within(&[NoBankConflicts])
}

pub fn async_copy(trial: &mut Trial, kernel: Kernel<(In, Out)>) -> Outcome {
    super::basics::reverse_with(trial, kernel, 64, 256)
}

pub fn mma(trial: &mut Trial, kernel: Kernel<(Global<f16>, Global<f16>, Out)>) -> Outcome {
    let halves = Vec::from_iter(random(24 * 16, 1).into_iter().map(f16::from_f32));
    let (a, b) = halves.split_at(16 * 16);
    let arguments = (trial.input(a)?, trial.input(b)?, trial.output("c", 16 * 8)?);
    trial.launch(kernel, LaunchConfig::new(1, 32), arguments)?;
    let [a, b] = [a, b].map(|matrix| Vec::from_iter(matrix.iter().map(|x| x.to_f32())));
    trial.expect::<f32>("c", product(&a, &b, 16), ROUNDING)
}

pub fn tma(trial: &mut Trial, kernel: Kernel<(In, Out, u32)>) -> Outcome {
    add_columns(trial, kernel, 128, 128)
}
