//! For each exercise: its inputs, its launch, the results that it must give, and its budgets.

pub mod basics;
pub mod gemm;
pub mod marlin;
pub mod operators;
pub mod quantized;

use std::f32::consts::TAU;

use simt::{Global, GlobalMut};

type In = Global<f32>;
type Out = GlobalMut<f32>;

/// What an f32 sum of a few hundred Gaussian terms may be off by.
const ROUNDING: f64 = 1e-4;

/// Gaussian values, the same on every run.
fn random(count: usize, seed: u64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    // The Box–Muller transform.
    let mut gaussian = || (-2.0 * (1.0 - rng.f32()).ln()).sqrt() * (TAU * rng.f32()).cos();
    (0..count).map(|_| gaussian()).collect()
}

/// Words in which every nibble varies.
fn random_words(count: usize, seed: u64) -> Vec<u32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| rng.u32(..)).collect()
}

fn sum<'a>(values: impl IntoIterator<Item = &'a f32>) -> f64 {
    values.into_iter().copied().map(f64::from).sum()
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

/// Output `i` of `x · wᵀ`, whose rows have `k` values.
fn product<'a>(x: &'a [f32], w: &'a [f32], k: usize) -> impl Fn(usize) -> f64 + 'a {
    let n = w.len() / k;
    move |i| dot(&x[i / n * k..][..k], &w[i % n * k..][..k])
}
