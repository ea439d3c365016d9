//! Copies and sums, which need no cooperation beyond a barrier.

use simt::{GlobalMut, Kernel, LaunchConfig};

use super::{In, LaunchFor, LaunchForShape, Out, ROUNDING, random, sum};
use crate::failure::Outcome;
use crate::trial::Trial;

const SHAPE: [&str; 2] = ["rows", "columns"];

pub fn hello(trial: &mut Trial, kernel: Kernel<(GlobalMut<u32>,)>) -> Outcome {
    let numbers = trial.output("numbers", [1, 6])?;
    trial.launch(kernel, LaunchConfig::new(2, 3), (numbers,))?;
    trial.expect::<u32>("numbers", |i| i as f64, 0.0)
}

pub fn add(trial: &mut Trial, kernel: Kernel<(In, In, Out, u32)>, launch: LaunchFor) -> Outcome {
    trial.for_each_size(
        ["count"],
        &[[100], [1], [1003], [5000]],
        Some([1 << 22]),
        |trial, [count]| {
            let (a, b) = (random(count, 1), random(count, 2));
            let arguments =
                (trial.input(&a)?, trial.input(&b)?, trial.output("c", [1, count])?, count);
            trial.launch(kernel, launch(count), arguments)?;
            trial.expect::<f32>("c", |i| f64::from(a[i] + b[i]), 0.0)
        },
    )
}

pub fn add_bias(
    trial: &mut Trial,
    kernel: Kernel<(In, In, Out, u32, u32)>,
    launch: LaunchForShape,
) -> Outcome {
    trial.for_each_size(
        SHAPE,
        &[[5, 37], [70, 1], [40, 96]],
        Some([4096; 2]),
        |trial, [rows, columns]| {
            let (x, bias) = (random(rows * columns, 1), random(columns, 2));
            let y = trial.output("y", [rows, columns])?;
            let arguments = (trial.input(&x)?, trial.input(&bias)?, y, rows, columns);
            trial.launch(kernel, launch(rows, columns), arguments)?;
            trial.expect::<f32>("y", |i| f64::from(x[i] + bias[i % bias.len()]), 0.0)
        },
    )
}

fn expect_column_sums(trial: &Trial, x: &[f32], columns: u32) -> Outcome {
    trial.expect::<f32>("sums", |i| sum(x[i..].iter().step_by(columns as usize)), ROUNDING)
}

pub fn column_sums(
    trial: &mut Trial,
    kernel: Kernel<(In, Out, u32, u32)>,
    launch: LaunchFor,
) -> Outcome {
    trial.for_each_size(
        SHAPE,
        &[[5, 37], [3, 1100], [50, 256]],
        Some([256, 65536]),
        |trial, [rows, columns]| {
            let x = random(rows * columns, 1);
            let arguments = (trial.input(&x)?, trial.output("sums", [1, columns])?, rows, columns);
            trial.launch(kernel, launch(columns), arguments)?;
            expect_column_sums(trial, &x, columns)
        },
    )
}

pub fn double_buffer(trial: &mut Trial, kernel: Kernel<(In, Out, u32)>) -> Outcome {
    // Shared memory has no room for all of 400 rows.
    trial.for_each_size(["rows"], &[[1], [2], [400], [5]], None, |trial, [rows]| {
        let x = random(rows * 32, 1);
        let arguments = (trial.input(&x)?, trial.output("sums", [1, 32])?, rows);
        trial.launch(kernel, LaunchConfig::new(1, 64), arguments)?;
        expect_column_sums(trial, &x, 32)
    })
}

pub fn reverse(trial: &mut Trial, kernel: Kernel<(Out, u32)>) -> Outcome {
    trial.for_each_size(["count"], &[[100], [1], [256]], None, |trial, [count]| {
        let values = random(count, 1);
        let arguments = (trial.in_and_output("values", &values)?, count);
        trial.launch(kernel, LaunchConfig::new(1, 256), arguments)?;
        trial.expect::<f32>("values", |i| values[values.len() - 1 - i].into(), 0.0)
    })
}

pub fn stencil(trial: &mut Trial, kernel: Kernel<(In, Out, u32)>, launch: LaunchFor) -> Outcome {
    trial.for_each_size(
        ["count"],
        &[[100], [1], [1027], [2048]],
        Some([1 << 24]),
        |trial, [count]| {
            let x = random(count + 8, 1);
            let arguments = (trial.input(&x)?, trial.output("y", [1, count])?, count);
            trial.launch(kernel, launch(count), arguments)?;
            trial.expect::<f32>("y", |i| sum(&x[i..i + 9]), ROUNDING)
        },
    )
}

pub fn transpose(
    trial: &mut Trial,
    kernel: Kernel<(In, Out, u32, u32)>,
    launch: LaunchForShape,
) -> Outcome {
    let sizes = [[32, 32], [19, 37], [70, 1], [64, 96]];
    trial.for_each_size(SHAPE, &sizes, Some([4096; 2]), |trial, [rows, columns]| {
        let x = random(rows * columns, 1);
        let arguments = (trial.input(&x)?, trial.output("y", [columns, rows])?, rows, columns);
        trial.launch(kernel, launch(rows, columns), arguments)?;
        let (rows, columns) = (rows as usize, columns as usize);
        trial.expect::<f32>("y", |i| x[i % rows * columns + i / rows].into(), 0.0)
    })
}
