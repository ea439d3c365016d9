//! One token times 4-bit weights.

use bytemuck::cast;
use compat::{Block, BlockQ4_0, f16};
use simt::{Global, GlobalMut, Half2, Kernel, LaunchConfig};

pub use super::LaunchForShape;
use super::quantized::quantize;
use super::{
    Halves, In, LaunchFor, Out, ROUNDING, random, random_around, random_words, rounded, row,
};
use crate::failure::Outcome;
use crate::trial::Trial;

/// The token, the codes, the scales, the output, N and K.
type Gemv<Token> = Kernel<(Token, Global<u32>, Halves, Out, u32, u32)>;

/// Nibble `i` of `word`, less its zero.
fn code(word: u32, i: usize) -> f64 {
    f64::from(word >> (4 * i) & 0xF) - 8.0
}

pub fn unpack(trial: &mut Trial, kernel: Kernel<(Global<u32>, GlobalMut<[Half2; 4]>)>) -> Outcome {
    let words = random_words(32, 1);
    let arguments = (trial.input(&words)?, trial.output::<f16>("weights", [32, 8])?.cast());
    trial.launch(kernel, LaunchConfig::new(1, 32), arguments)?;
    trial.expect::<f16>("weights", |i| code(words[i / 8], i % 8 / 2 + 4 * (i % 2)), 0.0)
}

pub fn gemv(trial: &mut Trial, kernel: Gemv<Halves>, launch: LaunchFor) -> Outcome {
    let sizes = [[4, 128], [37, 1280], [16, 2048]];
    trial.for_each_size(["n", "k"], &sizes, Some([14336, 4096]), |trial, [n, k]| {
        let ((x_halves, x), words) = (rounded(random(k, 1)), random_words(n * k / 8, 2));
        let (scale_halves, scales) = rounded(random_around(0.0, 0.1, n * k / 128, 3));
        let inputs = (trial.input(&x_halves)?, trial.input(&words)?, trial.input(&scale_halves)?);
        let y = trial.output("y", [1, n])?;
        trial.launch(kernel, launch(n), (inputs.0, inputs.1, inputs.2, y, n, k))?;
        let weight = |i: usize| f64::from(scales[i / 128]) * code(words[i / 8], i % 8);
        let product =
            |row: usize| (row * x.len()..).zip(&x).map(|(i, &x)| weight(i) * f64::from(x)).sum();
        trial.expect::<f32>("y", product, ROUNDING)
    })
}

pub fn fast_gemv(trial: &mut Trial, kernel: Gemv<In>, launch: LaunchForShape) -> Outcome {
    let sizes = [[4, 32], [37, 1056], [3, 8224], [64, 2048]];
    let case = |trial: &mut Trial, size| fast_gemv_case(trial, kernel, launch, size);
    trial.for_each_size(["n", "k"], &sizes, Some([14336, 4096]), case)
}

pub fn fast_gemv_case(
    trial: &mut Trial,
    kernel: Gemv<In>,
    launch: LaunchForShape,
    [n, k]: [u32; 2],
) -> Outcome {
    /// The outputs are about 1. Rounding the activations to f16 costs 0.0003 of that, and to bytes 0.006.
    const TOLERANCE: f64 = 2e-3;
    let x = random(k, 1);
    let w: Vec<BlockQ4_0> = quantize(&random_around(0.0, (k as f32).sqrt().recip(), n * k, 2));
    let (codes, scales): (Vec<[u32; 4]>, Vec<f16>) =
        w.iter().map(|block| (cast::<_, [u32; 4]>(block.qs), block.d)).unzip();
    let inputs = (trial.input(&x)?, trial.input(codes.as_flattened())?, trial.input(&scales)?);
    let y = trial.output("y", [1, n])?;
    trial.launch(kernel, launch(n, k), (inputs.0, inputs.1, inputs.2, y, n, k))?;
    let product = |i: usize| {
        let weight = |column: usize| row(&w, k / 32, i)[column / 32].value(column % 32);
        x.iter().enumerate().map(|(column, &x)| f64::from(weight(column)) * f64::from(x)).sum()
    };
    trial.expect::<f32>("y", product, TOLERANCE)
}
