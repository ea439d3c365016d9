//! For each exercise: its cases, their inputs, and the results that it must give.
//!
//! The first cases of a check are small or awkward. The budgets apply to the last.

pub mod attention;
pub mod basics;
pub mod four_bit;
pub mod matmul;
pub mod model;
pub mod quantized;
pub mod rows;
pub mod tensor_cores;

use std::f32::consts::TAU;

use compat::f16;
use simt::{Global, GlobalMut, LaunchConfig};

type In = Global<f32>;
type Halves = Global<f16>;
type Out = GlobalMut<f32>;
/// A learner's launch, for one extent or for two.
type LaunchFor = fn(u32) -> LaunchConfig;
pub type LaunchForShape = fn(u32, u32) -> LaunchConfig;

/// What an f32 sum of a few thousand Gaussian terms may be off by.
const ROUNDING: f64 = 1e-3;

/// Gaussian values, the same on every run.
fn random(count: u32, seed: u64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    // The Box–Muller transform.
    let mut gaussian = || (-2.0 * (1.0 - rng.f32()).ln()).sqrt() * (TAU * rng.f32()).cos();
    (0..count).map(|_| gaussian()).collect()
}

/// The same, around `mean` and times `deviation`.
fn random_around(mean: f32, deviation: f32, count: u32, seed: u64) -> Vec<f32> {
    random(count, seed).into_iter().map(|x| mean + deviation * x).collect()
}

/// Words in which every nibble varies.
fn random_words(count: u32, seed: u64) -> Vec<u32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| rng.u32(..)).collect()
}

/// The nearest f16s, and what they are as f32s.
fn rounded(values: Vec<f32>) -> (Vec<f16>, Vec<f32>) {
    values.into_iter().map(f16::from_f32).map(|half| (half, half.to_f32())).unzip()
}

/// Row `index` of a matrix with rows of `columns`.
fn row<T>(matrix: &[T], columns: u32, index: usize) -> &[T] {
    &matrix[index * columns as usize..][..columns as usize]
}

fn sum<'a>(values: impl IntoIterator<Item = &'a f32>) -> f64 {
    values.into_iter().copied().map(f64::from).sum()
}

// ANCHOR: dot
fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}
// ANCHOR_END: dot

fn softmax(scores: impl Iterator<Item = f64> + Clone) -> Vec<f64> {
    let largest = scores.clone().fold(f64::MIN, f64::max);
    let weights = Vec::from_iter(scores.map(|score| (score - largest).exp()));
    let total: f64 = weights.iter().sum();
    weights.into_iter().map(|weight| weight / total).collect()
}
