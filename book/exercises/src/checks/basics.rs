//! Chapter 1.

use simt::{GlobalMut, Kernel, LaunchConfig};

use super::{In, Out, random};
use crate::failure::Outcome;
use crate::trial::Trial;

pub fn hello(trial: &mut Trial, kernel: Kernel<(GlobalMut<u32>,)>) -> Outcome {
    let numbers = trial.output("numbers", 6)?;
    trial.launch(kernel, LaunchConfig::new(2, 3), (numbers,))?;
    trial.expect::<u32>("numbers", |i| i as f64, 0.0)
}

pub fn vector_add(trial: &mut Trial, kernel: Kernel<(In, In, Out, u32)>) -> Outcome {
    // ANCHOR: launch
    let (count, threads) = (1000_u32, 256);
    let config = LaunchConfig::new(count.div_ceil(threads), threads);
    let (a, b) = (random(1000, 1), random(1000, 2));
    let arguments = (trial.input(&a)?, trial.input(&b)?, trial.output("c", 1000)?, count);
    trial.launch(kernel, config, arguments)?;
    trial.expect::<f32>("c", |i| f64::from(a[i] + b[i]), 0.0)
    // ANCHOR_END: launch
}

pub fn reverse(trial: &mut Trial, kernel: Kernel<(In, Out)>) -> Outcome {
    reverse_with(trial, kernel, 128, 128)
}

/// Checks a block of `threads` that reverses `count` values.
pub(super) fn reverse_with(
    trial: &mut Trial,
    kernel: Kernel<(In, Out)>,
    threads: u32,
    count: usize,
) -> Outcome {
    let x = random(count, 1);
    let arguments = (trial.input(&x)?, trial.output("y", count)?);
    trial.launch(kernel, LaunchConfig::new(1, threads), arguments)?;
    trial.expect::<f32>("y", |i| x[count - 1 - i].into(), 0.0)
}
