//! Products of f16s.

use compat::f16;
use simt::{Arguments, Kernel, TensorMap};

use super::{Halves, LaunchForShape, Out, ROUNDING, dot, random, rounded, row};
use crate::failure::Outcome;
use crate::trial::Trial;

type Product<Operand> = (Operand, Operand, Out, u32, u32, u32);

pub fn by_views(
    trial: &mut Trial,
    kernel: Kernel<Product<Halves>>,
    launch: LaunchForShape,
) -> Outcome {
    product(trial, kernel, launch, |trial, values, _| trial.input(values))
}

pub fn by_maps(
    trial: &mut Trial,
    kernel: Kernel<Product<TensorMap>>,
    launch: LaunchForShape,
) -> Outcome {
    product(trial, kernel, launch, Trial::tensor_map)
}

/// `upload` makes an operand of a matrix and the length of its rows.
fn product<Operand>(
    trial: &mut Trial,
    kernel: Kernel<Product<Operand>>,
    launch: LaunchForShape,
    upload: fn(&mut Trial, &[f16], u32) -> Outcome<Operand>,
) -> Outcome
where
    Product<Operand>: Arguments,
{
    // One step; an edge; enough steps to go round three stages twice; and twelve tiles of 64 by 64.
    let sizes = [[16, 64, 64], [70, 128, 128], [1, 64, 448], [256, 192, 256]];
    trial.for_each_size(["m", "n", "k"], &sizes, Some([2048; 3]), |trial, [m, n, k]| {
        let ((x_halves, x), (w_halves, w)) = (rounded(random(m * k, 1)), rounded(random(n * k, 2)));
        let operands = (upload(trial, &x_halves, k)?, upload(trial, &w_halves, k)?);
        let y = trial.output("y", [m, n])?;
        trial.launch(kernel, launch(m, n), (operands.0, operands.1, y, m, n, k))?;
        let n = n as usize;
        trial.expect::<f32>("y", |i| dot(row(&x, k, i / n), row(&w, k, i % n)), ROUNDING)
    })
}
