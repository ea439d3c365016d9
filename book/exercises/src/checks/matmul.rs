//! Products of f32s.

use simt::{GlobalMut, Kernel, LaunchConfig};

use super::{In, LaunchFor, LaunchForShape, Out, ROUNDING, dot, random, row};
use crate::failure::Outcome;
use crate::trial::Trial;

pub fn gemm(
    trial: &mut Trial,
    kernel: Kernel<(In, In, Out, u32, u32, u32)>,
    launch: LaunchForShape,
) -> Outcome {
    let sizes = [[16, 32, 32], [19, 37, 50], [70, 1, 3], [3, 130, 9], [128, 128, 32]];
    trial.for_each_size(["m", "n", "k"], &sizes, Some([1024; 3]), |trial, [m, n, k]| {
        let (x, w) = (random(m * k, 1), random(k * n, 2));
        let arguments = (trial.input(&x)?, trial.input(&w)?, trial.output("y", [m, n])?, m, n, k);
        trial.launch(kernel, launch(m, n), arguments)?;
        let n = n as usize;
        let column = |output: usize| Vec::from_iter(w[output..].iter().copied().step_by(n));
        trial.expect::<f32>("y", |i| dot(row(&x, k, i / n), &column(i % n)), ROUNDING)
    })
}

pub fn gemv(
    trial: &mut Trial,
    kernel: Kernel<(In, In, Out, u32, u32)>,
    launch: LaunchFor,
) -> Outcome {
    trial.for_each_size(
        ["n", "k"],
        &[[5, 70], [37, 3], [24, 256]],
        Some([4096; 2]),
        |trial, [n, k]| {
            let (x, w) = (random(k, 1), random(n * k, 2));
            let arguments = (trial.input(&x)?, trial.input(&w)?, trial.output("y", [1, n])?, n, k);
            trial.launch(kernel, launch(n), arguments)?;
            trial.expect::<f32>("y", |i| dot(&x, row(&w, k, i)), ROUNDING)
        },
    )
}

pub fn split_k(
    trial: &mut Trial,
    kernel: Kernel<(In, In, Out, GlobalMut<u32>, Out, u32)>,
) -> Outcome {
    let sizes = [[2, 4, 200], [3, 1, 7], [3, 10, 2560]];
    trial.for_each_size(["rows", "parts", "k"], &sizes, None, |trial, [rows, parts, k]| {
        let (x, w) = (random(k, 1), random(rows * k, 2));
        let partials = trial.output("partials", [rows, parts])?;
        let counters = trial.in_and_output("counters", &vec![0; rows as usize])?;
        let y = trial.output("y", [1, rows])?;
        let arguments = (trial.input(&x)?, trial.input(&w)?, partials, counters, y, k);
        // With the rows along x, their blocks take turns, and one counter for all of them can't pass.
        trial.launch(kernel, LaunchConfig::new((rows, parts), 32), arguments)?;
        let part = |i: usize| dot(row(&x, k / parts, i % parts as usize), row(&w, k / parts, i));
        trial.expect::<f32>("partials", part, ROUNDING)?;
        trial.expect::<f32>("y", |i| dot(&x, row(&w, k, i)), ROUNDING)
    })
}
