//! GPT-2 and Llama as their papers give them: in f64, on a whole text at once, with no cache.

use std::f64::consts::{PI, TAU};

use models::Token;
use models::synthetic::{Shape, Synthetic};
use qgemm::reference::dequantize;
use rayon::prelude::*;

/// A row for each token.
pub type Rows = Vec<Vec<f64>>;

pub const EPSILON: f32 = 1e-5;

pub struct Formulas<'a> {
    pub source: &'a Synthetic,
    pub shape: Shape,
    /// Llama's, and the mark of one.
    pub rotation: Option<Rotation>,
}

#[derive(Clone)]
pub struct Rotation {
    /// Radians per position, for each pair of a head.
    pub frequencies: Vec<f64>,
    pub magnitude: f64,
}

impl Rotation {
    pub fn new(base: f64, shape: Shape) -> Self {
        let pairs = shape.width / shape.heads / 2;
        let frequencies = (0..pairs).map(|pair| base.powf(-(pair as f64) / pairs as f64)).collect();
        Self { frequencies, magnitude: 1.0 }
    }

    /// Divides each pair's frequency.
    pub fn slowed(mut self, divisor: impl Fn(usize) -> f64) -> Self {
        self.frequencies.iter_mut().enumerate().for_each(|(pair, value)| *value /= divisor(pair));
        self
    }

    /// Pairs that make 32 turns in the `original` context keep their speed, and those that make under
    /// one are slowed by all of `stretch`.
    pub fn yarn(self, stretch: f64, original: f64) -> Self {
        let faster_than = |turns| {
            self.frequencies.iter().filter(|&&speed| speed * original > turns * TAU).count()
        };
        let (first, last) = (faster_than(32.0).saturating_sub(1) as f64, faster_than(1.0) as f64);
        let ramp = |pair| ((pair as f64 - first) / (last - first)).clamp(0.0, 1.0);
        let slowed = self.slowed(|pair| (1.0 - ramp(pair) + ramp(pair) / stretch).recip());
        Self { magnitude: 1.0 + 0.1 * stretch.ln(), ..slowed }
    }

    fn turn(&self, position: usize, heads: &mut [f64]) {
        for (pair, frequency) in heads.chunks_mut(2).zip(self.frequencies.iter().cycle()) {
            let (sin, cos) = (position as f64 * frequency).sin_cos();
            let [a, b] = [pair[0], pair[1]].map(|value| self.magnitude * value);
            (pair[0], pair[1]) = (a * cos - b * sin, a * sin + b * cos);
        }
    }
}

impl Formulas<'_> {
    pub fn logits(&self, tokens: &[Token]) -> Rows {
        let table = self.rows("token_embd.weight").unwrap();
        let mut x: Rows = tokens.iter().map(|&token| table[token as usize].clone()).collect();
        if let Some(positions) = self.rows("position_embd.weight") {
            x = add(&x, &positions);
        }
        x = (0..self.shape.layers).fold(x, |x, layer| self.layer(&format!("blk.{layer}"), &x));
        let output = self.source.tensor("output.weight").map_or("token_embd", |_| "output");
        self.linear(output, &self.norm("output_norm", &x))
    }

    pub fn layer(&self, block: &str, x: &Rows) -> Rows {
        let x = add(x, &self.attention(block, &self.norm(&format!("{block}.attn_norm"), x)));
        add(&x, &self.feed_forward(block, &self.norm(&format!("{block}.ffn_norm"), &x)))
    }

    pub fn feed_forward(&self, block: &str, x: &Rows) -> Rows {
        let gelu =
            |x: f64| x / 2.0 * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh());
        let swiglu = |gate: f64, up| gate / (1.0 + (-gate).exp()) * up;
        let up = self.linear(&format!("{block}.ffn_up"), x);
        let hidden = match self.rotation {
            Some(_) => combine(&self.linear(&format!("{block}.ffn_gate"), x), &up, swiglu),
            None => combine(&up, &up, |value, _| gelu(value)),
        };
        self.linear(&format!("{block}.ffn_down"), &hidden)
    }

    fn attention(&self, block: &str, x: &Rows) -> Rows {
        let Shape { width, heads, kv_heads, .. } = self.shape;
        let (size, project) =
            (width / heads, |part| self.linear(&format!("{block}.attn_{part}"), x));
        let [q, k, v] = if let Some(rotation) = &self.rotation {
            let [mut q, mut k, v] = ["q", "k", "v"].map(project);
            for (position, row) in q.iter_mut().enumerate().chain(k.iter_mut().enumerate()) {
                rotation.turn(position, row);
            }
            [q, k, v]
        } else {
            let (all, keys) = (project("qkv"), kv_heads * size);
            [0, width, width + keys]
                .map(|first| all.iter().map(|row| row[first..].to_vec()).collect())
        };
        // Llama's layers may differ, and their matrices show it.
        let [heads, kv_heads] = match self.rotation {
            Some(_) => [&q, &k].map(|rows| rows[0].len() / size),
            None => [heads, kv_heads],
        };
        let attend = |token: usize, head: usize| -> Vec<f64> {
            let (query, shared) =
                (&q[token][head * size..][..size], head * kv_heads / heads * size);
            let weight = |key: &Vec<f64>| (dot(query, &key[shared..]) / (size as f64).sqrt()).exp();
            let weights: Vec<_> = k[..=token].iter().map(weight).collect();
            let total: f64 = weights.iter().sum();
            let mix = |i| weights.iter().zip(&v).map(|(weight, row)| weight * row[i] / total).sum();
            (shared..shared + size).map(mix).collect()
        };
        let mixed =
            (0..x.len()).map(|token| (0..heads).flat_map(|head| attend(token, head)).collect());
        self.linear(&format!("{block}.attn_output"), &mixed.collect())
    }

    fn norm(&self, name: &str, x: &Rows) -> Rows {
        let (gain, width) =
            (&self.rows(&format!("{name}.weight")).unwrap()[0], self.shape.width as f64);
        let normalize = |row: &Vec<f64>| {
            let mean = if self.rotation.is_some() { 0.0 } else { row.iter().sum::<f64>() / width };
            let centred: Vec<_> = row.iter().map(|value| value - mean).collect();
            let deviation = (dot(&centred, &centred) / width + f64::from(EPSILON)).sqrt();
            centred.iter().zip(gain).map(|(value, gain)| value / deviation * gain).collect()
        };
        self.biased(name, x.iter().map(normalize).collect())
    }

    fn linear(&self, name: &str, x: &Rows) -> Rows {
        let weight = self.rows(&format!("{name}.weight")).unwrap();
        let multiply = |token: &Vec<f64>| weight.iter().map(|row| dot(row, token)).collect();
        self.biased(name, x.par_iter().map(multiply).collect())
    }

    fn biased(&self, name: &str, x: Rows) -> Rows {
        let bias = self.rows(&format!("{name}.bias"));
        bias.map(|bias| add(&x, &vec![bias[0].clone(); x.len()])).unwrap_or(x)
    }

    pub fn rows(&self, name: &str) -> Option<Rows> {
        let tensor = self.source.tensor(name)?;
        Some(rows_of(&dequantize(tensor.dtype(), tensor.data()).unwrap(), *tensor.shape().last()?))
    }
}

pub fn rows_of(values: &[f32], width: usize) -> Rows {
    values.chunks(width).map(|row| row.iter().map(|&value| value.into()).collect()).collect()
}

pub fn add(a: &Rows, b: &Rows) -> Rows {
    combine(a, b, |a, b| a + b)
}

fn combine(a: &Rows, b: &Rows, f: impl Fn(f64, f64) -> f64) -> Rows {
    a.iter().zip(b).map(|(a, b)| a.iter().zip(b).map(|(&a, &b)| f(a, b)).collect()).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
