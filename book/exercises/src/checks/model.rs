//! What a whole model needs beside its matmuls and its attention.

use bytemuck::cast_slice;
use simt::{Global, GlobalMut, Kernel, LaunchConfig};

use super::{In, Out, ROUNDING, dot, random, random_around, row, softmax};
use crate::failure::Outcome;
use crate::trial::Trial;

const EXPERTS: u32 = 32;
const CHOSEN: usize = 4;

/// The experts of each token, and their shares.
fn route(scores: &[f32]) -> (Vec<u32>, Vec<f64>) {
    let (mut chosen, mut shares) = (Vec::new(), Vec::new());
    for scores in scores.chunks(EXPERTS as usize) {
        let mut experts = Vec::from_iter(0..EXPERTS);
        experts.sort_by(|&a, &b| scores[b as usize].total_cmp(&scores[a as usize]));
        chosen.extend(&experts[..CHOSEN]);
        shares.extend(softmax(
            experts[..CHOSEN].iter().map(|&expert| scores[expert as usize].into()),
        ));
    }
    (chosen, shares)
}

pub fn top_k(trial: &mut Trial, kernel: Kernel<(In, GlobalMut<u32>, Out)>) -> Outcome {
    let tokens = 6;
    let mut scores = random_around(-3.0, 1.0, tokens * EXPERTS, 1);
    // The last token's scores have a tie, and would overflow.
    (scores[165], scores[170], scores[190]) = (100.0, 101.0, 100.0);
    let shape = [tokens, CHOSEN as u32];
    let arguments =
        (trial.input(&scores)?, trial.output("chosen", shape)?, trial.output("shares", shape)?);
    trial.launch(kernel, LaunchConfig::new(tokens, 32), arguments)?;
    let (chosen, shares) = route(&scores);
    trial.expect::<u32>("chosen", |i| chosen[i].into(), 0.0)?;
    trial.expect::<f32>("shares", |i| shares[i], 1e-5)
}

pub fn experts(trial: &mut Trial, kernel: Kernel<(In, In, Global<u32>, In, Out, u32)>) -> Outcome {
    trial.for_each_size(
        ["tokens", "n", "k"],
        &[[2, 3, 45], [3, 5, 64]],
        None,
        |trial, [tokens, n, k]| {
            let (x, w) = (random(tokens * k, 1), random(EXPERTS * n * k, 2));
            let (chosen, shares) = route(&random(tokens * EXPERTS, 3));
            let routing = (
                trial.input(&chosen)?,
                trial.input(&Vec::from_iter(shares.iter().map(|&x| x as f32)))?,
            );
            let y = trial.output("y", [tokens, n])?;
            let arguments = (trial.input(&x)?, trial.input(&w)?, routing.0, routing.1, y, k);
            trial.launch(kernel, LaunchConfig::new((n, tokens), 32), arguments)?;
            let n = n as usize;
            let output = |i: usize| {
                let weights = |choice: usize| row(&w, k, chosen[choice] as usize * n + i % n);
                let choices = (i / n * CHOSEN..).take(CHOSEN);
                choices.map(|choice| shares[choice] * dot(row(&x, k, i / n), weights(choice))).sum()
            };
            trial.expect::<f32>("y", output, ROUNDING)
        },
    )
}

pub fn fused_norm(trial: &mut Trial, kernel: Kernel<(In, In, In, Out, u32, f32)>) -> Outcome {
    trial.for_each_size(["n", "k"], &[[3, 45], [6, 256]], Some([4096; 2]), |trial, [n, k]| {
        // The token is so small that the epsilon counts.
        let (x, epsilon) = (random_around(0.0, 0.01, k, 1), 1e-5);
        let (gain, w) = (random(k, 2), random(n * k, 3));
        let y = trial.output("y", [1, n])?;
        let arguments = (trial.input(&x)?, trial.input(&gain)?, trial.input(&w)?, y, k, epsilon);
        trial.launch(kernel, LaunchConfig::new(n, 32), arguments)?;
        let size = (dot(&x, &x) / f64::from(k) + f64::from(epsilon)).sqrt() as f32;
        let normalized = Vec::from_iter(x.iter().zip(&gain).map(|(x, gain)| x / size * gain));
        trial.expect::<f32>("y", |i| dot(&normalized, row(&w, k, i)), ROUNDING)
    })
}

type Axes = [u32; 3];

pub fn strides(
    trial: &mut Trial,
    kernel: Kernel<(Global<u8>, Axes, Axes, Out)>,
    launch: fn(Axes) -> LaunchConfig,
) -> Outcome {
    let names = ["ne[0]", "ne[1]", "ne[2]", "nb[0]", "nb[1]", "nb[2]"];
    // A slice of wider rows; a broadcast; and a transposition.
    let views = [[7, 3, 2, 4, 48, 192], [33, 40, 1, 8, 0, 0], [8, 5, 6, 120, 24, 4]];
    trial.for_each_size(names, &views, None, |trial, [n0, n1, n2, b0, b1, b2]| {
        let (data, ne) = (random(240, 1), [n0, n1, n2]);
        let y = trial.output("y", [n2 * n1, n0])?;
        let arguments = (trial.input(cast_slice(&data))?, ne, [b0, b1, b2], y);
        trial.launch(kernel, launch(ne), arguments)?;
        let byte = |i: u32| i % n0 * b0 + i / n0 % n1 * b1 + i / (n0 * n1) * b2;
        trial.expect::<f32>("y", |i| data[byte(i as u32) as usize / 4].into(), 0.0)
    })
}
