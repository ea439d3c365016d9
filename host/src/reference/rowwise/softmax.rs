//! Softmax, with ggml's mask, ALiBi slopes and sinks.

use super::Array;

const MASKED: f64 = f64::NEG_INFINITY;

/// Replaces each row of `x[batch, head, query]` with the softmax of `scale · x + slope · mask`.
pub fn softmax(x: &mut Array, scale: f32, max_bias: f32, [mask, sinks]: [Option<Array>; 2]) {
    let heads = x.shape[1];
    x.update_rows(|at @ [_, head, _], row| {
        let (mask, slope) = (mask.as_ref().map(|mask| mask.row(at)), slope(max_bias, heads, head));
        let score = |i: usize, x: f32| match mask.map_or(0.0, |mask| mask[i].into()) {
            MASKED => MASKED,
            mask => f64::from(scale) * f64::from(x) + slope * mask,
        };
        let sink = sinks.as_ref().map_or(MASKED, |sinks| sinks.values[head].into());
        let scores = row.iter().enumerate().map(|(i, &x)| score(i, x));
        let largest = scores.fold(sink.max(f64::MIN), f64::max);

        // Each weight is worked out twice, since a list of them would be as long as the row.
        let weight = |i, x| (score(i, x) - largest).exp();
        let weights = row.iter().enumerate().map(|(i, &x)| weight(i, x));
        let total = weights.sum::<f64>() + (sink - largest).exp();
        for (i, x) in row.iter_mut().enumerate() {
            *x = if total == 0.0 { 0.0 } else { (weight(i, *x) / total) as f32 };
        }
    });
}

/// What ALiBi multiplies the mask by for one of `heads`.
pub fn slope(max_bias: f32, heads: usize, head: usize) -> f64 {
    let (first_heads, head) = (f64::from(1 << heads.ilog2()), head as f64);
    let steps = if head < first_heads { head + 1.0 } else { head - first_heads + 0.5 };
    (-f64::from(max_bias) * steps / first_heads).exp2()
}
