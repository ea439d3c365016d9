//! Reductions over rows, and the operators that are made of them.

use compat::f16;
use simt::{GlobalMut, Kernel, LaunchConfig};

use super::{Halves, In, LaunchFor, Out, ROUNDING, dot, random, random_around, rounded, row, sum};
use crate::failure::Outcome;
use crate::trial::Trial;

const SHAPE: [&str; 2] = ["rows", "columns"];
const EPSILON: f32 = 1e-5;

pub fn dots(trial: &mut Trial, kernel: Kernel<(In, In, Out, u32)>, launch: LaunchFor) -> Outcome {
    trial.for_each_size(
        SHAPE,
        &[[3, 300], [2, 21], [6, 1024]],
        Some([4096; 2]),
        |trial, [rows, columns]| {
            let (a, b) = (random(rows * columns, 1), random(rows * columns, 2));
            let arguments =
                (trial.input(&a)?, trial.input(&b)?, trial.output("dots", [1, rows])?, columns);
            trial.launch(kernel, launch(rows), arguments)?;
            trial.expect::<f32>("dots", |i| dot(row(&a, columns, i), row(&b, columns, i)), ROUNDING)
        },
    )
}

pub fn argmax(trial: &mut Trial, kernel: Kernel<(In, GlobalMut<u32>, u32)>) -> Outcome {
    trial.for_each_size(SHAPE, &[[3, 100], [2, 7], [4, 1000]], None, |trial, [rows, columns]| {
        // All are negative, so a best that starts at zero stays there.
        let mut x = random_around(-20.0, 1.0, rows * columns, 1);
        if columns == 1000 {
            // A tie, within a lane and between lanes. Its first place isn't in the first of those.
            [45, 66, 77].into_iter().for_each(|place| x[place] = -1.0);
        }
        let arguments = (trial.input(&x)?, trial.output("places", [1, rows])?, columns);
        trial.launch(kernel, LaunchConfig::new(rows, 32), arguments)?;
        let best = |row: &[f32]| {
            (0..row.len()).fold(0, |best, i| if row[i] > row[best] { i } else { best })
        };
        trial.expect::<u32>("places", |i| best(row(&x, columns, i)) as f64, 0.0)
    })
}

pub fn swiglu(
    trial: &mut Trial,
    kernel: Kernel<(Halves, Halves, GlobalMut<f16>, u32)>,
    launch: LaunchFor,
) -> Outcome {
    trial.for_each_size(["count"], &[[104], [8], [4096]], Some([1 << 24]), |trial, [count]| {
        let mut gates = random(count, 1);
        (gates[3], gates[4]) = (100.0, -100.0);
        let ((gate_halves, gates), (up_halves, up)) = (rounded(gates), rounded(random(count, 2)));
        let y = trial.output("y", [1, count])?;
        let arguments = (trial.input(&gate_halves)?, trial.input(&up_halves)?, y, count);
        trial.launch(kernel, launch(count), arguments)?;
        let silu = |x: f64| x / (1.0 + (-x).exp());
        trial.expect::<f16>("y", |i| silu(gates[i].into()) * f64::from(up[i]), f16::EPSILON.into())
    })
}

/// Checks that `y` has `formula` of each row of `x`.
fn expect_rows(
    trial: &Trial,
    x: &[f32],
    columns: u32,
    tolerance: f64,
    formula: impl Fn(&[f32]) -> Vec<f64>,
) -> Outcome {
    let expected = Vec::from_iter(x.chunks(columns as usize).flat_map(formula));
    trial.expect::<f32>("y", |i| expected[i], tolerance)
}

pub fn softmax(
    trial: &mut Trial,
    kernel: Kernel<(In, Out, u32, u32)>,
    launch: LaunchFor,
) -> Outcome {
    trial.for_each_size(
        SHAPE,
        &[[6, 50], [1, 7], [2, 10_000]],
        Some([4096; 2]),
        |trial, [rows, columns]| {
            // No constant can stand in for every row's largest value, and in one row nor can the first value.
            let mut x = random(rows * columns, 1);
            for (row, mean) in
                x.chunks_mut(columns as usize).zip([100.0, -200.0, 1000.0].iter().cycle())
            {
                row.iter_mut().for_each(|x| *x += mean);
            }
            x[0] -= 300.0;
            let arguments = (trial.input(&x)?, trial.output("y", [rows, columns])?, rows, columns);
            trial.launch(kernel, launch(rows), arguments)?;
            let tolerance = ROUNDING / f64::from(columns);
            expect_rows(trial, &x, columns, tolerance, |row| {
                super::softmax(row.iter().map(|&x| x.into()))
            })
        },
    )
}

const NORM_SIZES: [[u32; 2]; 3] = [[3, 50], [2, 700], [4, 1024]];

pub fn rms_norm(trial: &mut Trial, kernel: Kernel<(In, In, Out, u32, f32)>) -> Outcome {
    trial.for_each_size(SHAPE, &NORM_SIZES, Some([16384, 1024]), |trial, [rows, columns]| {
        let (mut x, gain) = (random_around(0.0, 3.0, rows * columns, 1), random(columns, 2));
        // Only the epsilon keeps this row from being NaN.
        x[(rows - 1) as usize * columns as usize..].fill(0.0);
        let y = trial.output("y", [rows, columns])?;
        let arguments = (trial.input(&x)?, trial.input(&gain)?, y, columns, EPSILON);
        trial.launch(kernel, LaunchConfig::new(rows, 256), arguments)?;
        expect_rows(trial, &x, columns, 1e-5, |row| {
            let size = (dot(row, row) / f64::from(columns) + f64::from(EPSILON)).sqrt();
            row.iter().zip(&gain).map(|(&x, &gain)| f64::from(x) / size * f64::from(gain)).collect()
        })
    })
}

pub fn layer_norm(trial: &mut Trial, kernel: Kernel<(In, Out, u32, f32)>) -> Outcome {
    trial.for_each_size(SHAPE, &NORM_SIZES, Some([16384, 1024]), |trial, [rows, columns]| {
        let mut x = random_around(1000.0, 0.25, rows * columns, 1);
        // Only the epsilon keeps this row from being NaN.
        x[(rows - 1) as usize * columns as usize..].fill(0.0);
        let arguments = (trial.input(&x)?, trial.output("y", [rows, columns])?, columns, EPSILON);
        trial.launch(kernel, LaunchConfig::new(rows, 256), arguments)?;
        // An f32 mean near 1000 is off by up to 0.0002, which the scale of 4 magnifies.
        expect_rows(trial, &x, columns, 2e-3, |row| {
            let mean = sum(row) / f64::from(columns);
            let distances = || row.iter().map(move |&x| f64::from(x) - mean);
            let variance = distances().map(|x| x * x).sum::<f64>() / f64::from(columns);
            distances().map(|x| x / (variance + f64::from(EPSILON)).sqrt()).collect()
        })
    })
}
