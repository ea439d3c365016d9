//! Chapters 2 and 3.

use simt::sim::Operation::SharedLoad;
use simt::{Kernel, LaunchConfig};

use super::{In, Out, ROUNDING, product, random};
use crate::budget::Budget::{NoBankConflicts, NoWastedSectors, Requests};
use crate::failure::Outcome;
use crate::trial::Trial;

/// Has `launch` multiply `x[m, k]` with `w[n, k]`, and checks the product.
fn multiply(
    trial: &mut Trial,
    [m, n, k]: [usize; 3],
    launch: impl FnOnce(&mut Trial, In, In, Out) -> Outcome,
) -> Outcome {
    let (x, w) = (random(m * k, 1), random(n * k, 2));
    let views = (trial.input(&x)?, trial.input(&w)?, trial.output("y", m * n)?);
    launch(trial, views.0, views.1, views.2)?;
    trial.expect::<f32>("y", product(&x, &w, k), ROUNDING)
}

pub fn gemm(trial: &mut Trial, kernel: Kernel<(In, In, Out, u32, u32, u32)>) -> Outcome {
    multiply(trial, [19, 37, 50], |trial, x, w, y| {
        trial.launch(kernel, LaunchConfig::new((3, 2), (16, 16)), (x, w, y, 19, 37, 50))
    })
}

pub fn coalesce(trial: &mut Trial, kernel: Kernel<(In, In, Out, u32)>) -> Outcome {
    multiply(trial, [1, 8, 256], |trial, x, w, y| {
        trial.launch(kernel, LaunchConfig::new(8, 32), (x, w, y, 256))
    })?;
    trial.within(&[NoWastedSectors])
}

pub fn transpose(trial: &mut Trial, kernel: Kernel<(In, Out)>) -> Outcome {
    let x = random(32 * 32, 1);
    let arguments = (trial.input(&x)?, trial.output("y", x.len())?);
    trial.launch(kernel, LaunchConfig::new(1, (32, 32)), arguments)?;
    trial.expect::<f32>("y", |i| x[i % 32 * 32 + i / 32].into(), 0.0)?;
    trial.within(&[NoBankConflicts, NoWastedSectors])
}

pub fn tiles(trial: &mut Trial, kernel: Kernel<(In, In, Out, u32)>) -> Outcome {
    multiply(trial, [16, 16, 64], |trial, x, w, y| {
        trial.launch(kernel, LaunchConfig::new(1, (16, 16)), (x, w, y, 64))
    })
}

pub fn register_tile(trial: &mut Trial, kernel: Kernel<(In, In, Out)>) -> Outcome {
    multiply(trial, [32; 3], |trial, x, w, y| {
        trial.launch(kernel, LaunchConfig::new(1, 64), (x, w, y))
    })?;
    let (warps, columns) = (2, 32);
    trial.within(&[Requests(SharedLoad, warps * columns * (4 + 4))])
}
