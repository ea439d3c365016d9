//! RoPE and attention.

use simt::{Kernel, LaunchConfig};

use super::{Halves, In, LaunchFor, Out, dot, random, random_around, rounded, row, softmax};
use crate::failure::Outcome;
use crate::trial::Trial;

pub fn rope(trial: &mut Trial, kernel: Kernel<(In, In, Out)>) -> Outcome {
    trial.for_each_size(
        ["positions", "pairs"],
        &[[4, 5], [6, 32]],
        None,
        |trial, [positions, pairs]| {
            let x = random(positions * 2 * pairs, 1);
            // Few positions reach the angles that many would.
            let frequency = |pair: u32| 33_333.3 * 1e6_f32.powf(-(pair as f32) / pairs as f32);
            let frequencies = Vec::from_iter((0..pairs).map(frequency));
            let y = trial.output("y", [positions, 2 * pairs])?;
            let arguments = (trial.input(&x)?, trial.input(&frequencies)?, y);
            trial.launch(kernel, LaunchConfig::new(positions, pairs), arguments)?;
            let pairs = pairs as usize;
            let turned = |i: usize| {
                let (sin, cos) =
                    ((i / pairs / 2) as f64 * f64::from(frequencies[i % pairs])).sin_cos();
                let partner =
                    if (i / pairs).is_multiple_of(2) { -x[i + pairs] } else { x[i - pairs] };
                f64::from(x[i]) * cos + f64::from(partner) * sin
            };
            trial.expect::<f32>("y", turned, 1e-4)
        },
    )
}

pub fn causal(
    trial: &mut Trial,
    kernel: Kernel<(Halves, Halves, Halves, Out, u32)>,
    launch: LaunchFor,
) -> Outcome {
    /// Tensor cores take their weights as f16s.
    const TOLERANCE: f64 = 3e-3;
    let sizes = [[16], [1], [37], [70], [140], [80]];
    trial.for_each_size(["tokens"], &sizes, Some([1024]), |trial, [tokens]| {
        // With queries around 4, a key's score is about 32 times the mean of its channels.
        let (mean_of_key, scores): (fn(f32) -> f32, _) = match tokens {
            16 => (|_| 0.0, "near 0"),
            37 => (|_| -4.0, "near −128"),
            70 => (|key| key / 10.0 - 3.5, "that rise from −112 to 112"),
            140 => (|key| (key / 64.0).floor() / 32.0, "that rise from tile to tile"),
            _ => (|_| 4.0, "near 128"),
        };
        trial.case += &format!(" and scores {scores}");
        let keys = random_around(0.0, 0.25, 64 * tokens, 2).into_iter().zip(0..);
        let (k_halves, k) = rounded(keys.map(|(x, i)| x + mean_of_key((i / 64) as f32)).collect());
        let new = |mean, seed| rounded(random_around(mean, 0.5, 64 * tokens, seed));
        let [(q_halves, q), (v_halves, v)] = [new(4.0, 1), new(0.0, 3)];
        let inputs = (trial.input(&q_halves)?, trial.input(&k_halves)?, trial.input(&v_halves)?);
        let out = trial.output("out", [tokens, 64])?;
        trial.launch(kernel, launch(tokens), (inputs.0, inputs.1, inputs.2, out, tokens))?;
        let weights_of =
            |query| softmax((0..=query).map(|key| dot(row(&q, 64, query), row(&k, 64, key)) / 8.0));
        let weights = Vec::from_iter((0..tokens as usize).map(weights_of));
        let output = |i: usize| {
            let values = v[i % 64..].iter().step_by(64);
            weights[i / 64]
                .iter()
                .zip(values)
                .map(|(weight, &value)| weight * f64::from(value))
                .sum()
        };
        trial.expect::<f32>("out", output, TOLERANCE)
    })
}
