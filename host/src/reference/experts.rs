//! Choosing a token's experts.

use super::apply;
use super::rowwise::argsort;
use crate::{Function, Order};

/// What a router's logits are turned into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scores {
    Logits,
    Softmax,
    Sigmoid,
}

/// The numbers that say how experts are chosen and weighed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RoutingSettings {
    pub(crate) scores: Scores,
    pub(crate) groups: usize,
    pub(crate) groups_used: usize,
    pub(crate) softmax_of_chosen: bool,
    /// If the weights are divided by their sum, the least that they are divided by.
    pub(crate) least_sum: Option<f32>,
    pub(crate) scale: f32,
}

/// The best `used` experts of one token, each with its weight.
pub fn route(
    logits: &[f32],
    bias: Option<&[f32]>,
    used: usize,
    settings: RoutingSettings,
) -> Vec<(usize, f32)> {
    let scores = match settings.scores {
        Scores::Logits => logits.to_vec(),
        Scores::Softmax => softmax(logits),
        Scores::Sigmoid => {
            logits.iter().map(|&x| apply(Function::Sigmoid, x.into()) as f32).collect()
        }
    };
    let for_choosing =
        Vec::from_iter((0..scores.len()).map(|i| scores[i] + bias.map_or(0.0, |bias| bias[i])));

    let size = scores.len() / settings.groups;
    let sum_of_best_two = |group: &[f32]| {
        let best_two = argsort(group, Order::Descending).into_iter().take(2);
        best_two.map(|member| group[member].max(f32::NEG_INFINITY)).sum()
    };
    let of_groups: Vec<f32> = for_choosing.chunks(size).map(sum_of_best_two).collect();
    let best_groups = &argsort(&of_groups, Order::Descending)[..settings.groups_used];
    let allowed = argsort(&for_choosing, Order::Descending)
        .into_iter()
        .filter(|i| best_groups.contains(&(i / size)));
    let chosen = Vec::from_iter(allowed.take(used));

    let weights = Vec::from_iter(chosen.iter().map(|&expert| scores[expert]));
    let weights = if settings.softmax_of_chosen { softmax(&weights) } else { weights };
    let sum: f64 = weights.iter().map(|&weight| f64::from(weight)).sum();
    let divisor =
        settings.least_sum.map_or(1.0, |least| if sum < least.into() { least.into() } else { sum });
    let finished = weights
        .iter()
        .map(|&weight| (f64::from(weight) / divisor * f64::from(settings.scale)) as f32);
    chosen.into_iter().zip(finished).collect()
}

fn softmax(values: &[f32]) -> Vec<f32> {
    let largest = values.iter().copied().fold(f32::MIN, f32::max);
    let weight = |&x: &f32| (f64::from(x) - f64::from(largest)).exp();
    let total: f64 = values.iter().map(weight).sum();
    values.iter().map(|x| if total == 0.0 { 0.0 } else { (weight(x) / total) as f32 }).collect()
}
