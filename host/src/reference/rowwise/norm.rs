//! RMSNorm and LayerNorm.

use super::Array;

/// Normalizes each row of `x`, after subtracting its mean if it `centres`. The sum of its squares is divided by `count`.
pub fn normalize(
    x: &mut Array,
    centres: bool,
    count: usize,
    epsilon: f32,
    [gain, bias]: [Option<Array>; 2],
) {
    x.update_rows(|_, row| {
        let mean_of = |term: &dyn Fn(f64) -> f64| {
            row.iter().map(|&x| term(x.into())).sum::<f64>() / count as f64
        };
        let mean = if centres { mean_of(&|x| x) } else { 0.0 };
        let scale = (mean_of(&|x| (x - mean).powi(2)) + f64::from(epsilon)).sqrt().recip();
        for (i, x) in row.iter_mut().enumerate() {
            let gain = gain.as_ref().map_or(1.0, |gain| gain.values[i].into());
            let bias = bias.as_ref().map_or(0.0, |bias| bias.values[i].into());
            *x = ((f64::from(*x) - mean) * scale * gain + bias) as f32;
        }
    });
}
