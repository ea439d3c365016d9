//! Chapters 9 to 13.

use bytemuck::cast_slice;
use simt::sim::Operation::GlobalLoad;
use simt::{Global, GlobalMut, Kernel, LaunchConfig};

use super::{In, Out, ROUNDING, random, sum};
use crate::budget::Budget::Requests;
use crate::failure::Outcome;
use crate::trial::Trial;

pub fn swiglu(trial: &mut Trial, kernel: Kernel<(In, In, Out)>) -> Outcome {
    let (mut gates, up) = (random(64, 1), random(64, 2));
    (gates[7], gates[8]) = (100.0, -100.0);
    let arguments = (trial.input(&gates)?, trial.input(&up)?, trial.output("y", 64)?);
    trial.launch(kernel, LaunchConfig::new(1, 64), arguments)?;
    let silu = |x: f64| x / (1.0 + (-x).exp());
    trial.expect::<f32>("y", |i| silu(gates[i].into()) * f64::from(up[i]), ROUNDING)
}

pub fn layer_norm(trial: &mut Trial, kernel: Kernel<(In, Out, f32)>) -> Outcome {
    let (rows, epsilon) = (4, 1e-5);
    let x = Vec::from_iter(random(rows * 128, 1).iter().map(|x| 1000.0 + 0.25 * x));
    let arguments = (trial.input(&x)?, trial.output("y", x.len())?, epsilon);
    trial.launch(kernel, LaunchConfig::new(rows as u32, 32), arguments)?;
    let normalized = |i: usize| {
        let row = &x[i / 128 * 128..][..128];
        let centred = |x: f32| f64::from(x) - sum(row) / 128.0;
        let variance = row.iter().map(|&x| centred(x).powi(2)).sum::<f64>() / 128.0;
        centred(x[i]) / (variance + f64::from(epsilon)).sqrt()
    };
    // An f32 mean near 1000 is off by up to 0.0002, which the scale of 4 magnifies.
    trial.expect::<f32>("y", normalized, 2e-3)?;
    trial.within(&[Requests(GlobalLoad, rows as u64)])
}

pub fn online_softmax(trial: &mut Trial, kernel: Kernel<(In, In, Out, u32)>) -> Outcome {
    let (keys, queries) = (40, 32);
    // These overflow unless something is taken from them first.
    let scores = Vec::from_iter(random(keys * queries, 1).iter().map(|x| 100.0 + 3.0 * x));
    let values = random(keys, 2);
    let views = (trial.input(&scores)?, trial.input(&values)?, trial.output("y", queries)?);
    let config = LaunchConfig::new(1, queries as u32);
    trial.launch(kernel, config, (views.0, views.1, views.2, keys as u32))?;
    let mean = |query: usize| {
        let weights = || scores[query..].iter().step_by(queries).map(|&x| f64::from(x).exp());
        let weighted: f64 = weights().zip(&values).map(|(w, &v)| w * f64::from(v)).sum();
        weighted / weights().sum::<f64>()
    };
    trial.expect::<f32>("y", mean, ROUNDING)?;
    trial.within(&[Requests(GlobalLoad, 2 * keys as u64)])
}

pub fn rope(trial: &mut Trial, kernel: Kernel<(In, In, Out)>) -> Outcome {
    let (positions, pairs) = (6, 32);
    let x = random(positions * 2 * pairs, 1);
    let frequencies = Vec::from_iter((0..pairs).map(|i| 1e4_f32.powf(-(i as f32) / pairs as f32)));
    let arguments = (trial.input(&x)?, trial.input(&frequencies)?, trial.output("y", x.len())?);
    trial.launch(kernel, LaunchConfig::new(positions as u32, pairs as u32), arguments)?;
    let turned = |i: usize| {
        let (sin, cos) = ((i / pairs / 2) as f64 * f64::from(frequencies[i % pairs])).sin_cos();
        let partner = if i & pairs == 0 { -x[i + pairs] } else { x[i - pairs] };
        f64::from(x[i]) * cos + f64::from(partner) * sin
    };
    trial.expect::<f32>("y", turned, ROUNDING)
}

pub fn argmax(trial: &mut Trial, kernel: Kernel<(In, GlobalMut<u32>, u32)>) -> Outcome {
    let vocabulary = 1000;
    let mut logits = random(4 * vocabulary, 1);
    // A tie, whose first token isn't in the first of its lanes.
    (logits[45], logits[66], logits[500]) = (9.0, 9.0, 9.0);
    let arguments = (trial.input(&logits)?, trial.output("tokens", 4)?, vocabulary as u32);
    trial.launch(kernel, LaunchConfig::new(4, 32), arguments)?;
    let best = |row: usize| {
        let row = &logits[row * vocabulary..][..vocabulary];
        (0..vocabulary).fold(0, |best, i| if row[i] > row[best] { i } else { best }) as f64
    };
    trial.expect::<u32>("tokens", best, 0.0)
}

type Axes = [u32; 2];

pub fn strides(trial: &mut Trial, kernel: Kernel<(Global<u8>, Axes, Axes, Out)>) -> Outcome {
    // Every second one of the first ten columns of a matrix of 7 by 12, transposed.
    let matrix = random(7 * 12, 1);
    let (ne, nb) = ([7, 5], [4 * 12, 4 * 2]);
    let arguments = (trial.input(cast_slice(&matrix))?, ne, nb, trial.output("y", 5 * 7)?);
    trial.launch(kernel, LaunchConfig::new(5, 7), arguments)?;
    trial.expect::<f32>("y", |i| matrix[i % 7 * 12 + i / 7 * 2].into(), 0.0)
}
