//! Attention a query at a time: all its scores, their softmax, and the average of the values, in f64.

use bytemuck::{Pod, pod_read_unaligned};
use compat::f16;
use kernels::bad_index::BadIndex;
use rayon::prelude::*;

use super::matmul::dot;
use super::quant::{decoder, narrow};
use super::rowwise::slope;
use crate::tensor::Strided;
use crate::{Result, host_buffer};

/// Arguments that fit together, as [`Device::attention`](crate::Device::attention) describes them.
pub struct Operands {
    pub q: Strided,
    pub k: Strided,
    pub v: Strided,
    pub out: Strided,
    pub rows: Option<Strided>,
    pub mask: Option<Strided>,
    pub positions: Option<Strided>,
    pub sinks: Option<Strided>,
    pub is_causal: bool,
    pub scale: f32,
    pub soft_cap: f32,
    pub max_bias: f32,
}

impl Operands {
    /// The sequences of keys that there are.
    pub fn kv_batches(&self) -> usize {
        self.rows.as_ref().map_or(self.k.shape[0], |rows| rows.shape[2])
    }

    /// The keys in each.
    pub fn keys(&self) -> usize {
        self.rows.as_ref().map_or(self.k.shape[2], |rows| rows.shape[3])
    }
}

/// Fills the bytes of an output that isn't empty, given those of each input's region. It returns the first
/// index that it came to which is past the cache.
///
/// It reads views in place, since a cache can be much larger than the part that is in use.
pub(crate) fn attention(
    operands: &Operands,
    [q, k, v, rows, mask, positions, sinks]: [&[u8]; 7],
    out: &mut [u8],
) -> Result<Option<BadIndex>> {
    let [batches, heads, tokens, _] = operands.q.shape;
    let [_, kv_heads, cache_rows, value_size] = operands.v.shape;
    let (kv_batches, keys) = (operands.kv_batches(), operands.keys());
    let end = |batch: usize, token: usize| match &operands.positions {
        Some(layout) => {
            let position: i32 = element(layout, positions, [0, 0, batch, token]);
            (i64::from(position) + 1).clamp(0, keys as i64) as usize
        }
        None if operands.is_causal => (keys + token + 1).saturating_sub(tokens),
        None => keys,
    };
    let in_use = (0..batches * tokens).map(|i| end(i / tokens, i % tokens)).max().unwrap_or(0);
    let row_of = |batch: usize, key: usize| match &operands.rows {
        Some(layout) => i64::from(element::<i32>(layout, rows, [0, 0, batch, key])),
        None => key as i64,
    };
    let q = Widened::new(&operands.q, q, [batches, tokens], |_, token| token as i64)?;
    let k = Widened::new(&operands.k, k, [kv_batches, in_use], row_of)?;
    let v = Widened::new(&operands.v, v, [kv_batches, in_use], row_of)?;

    let mut outputs: Vec<f32> = host_buffer(batches * tokens * heads * value_size)?;
    outputs.par_chunks_mut(value_size).enumerate().try_for_each(|(index, output)| {
        let (batch, token, head) = (index / heads / tokens, index / heads % tokens, index % heads);
        let (kv_batch, kv_head) = (batch / (batches / kv_batches), head / (heads / kv_heads));
        let (query, slope) = (q.row(batch, head, token), slope(operands.max_bias, heads, head));
        let mut scores: Vec<f64> = host_buffer(end(batch, token))?;
        let bias = |key| {
            operands
                .mask
                .as_ref()
                .map_or(f16::ZERO, |m| element(m, mask, [batch, head, token, key]))
        };
        let visible = (0..scores.len()).filter(|&key| bias(key) != f16::NEG_INFINITY);
        for key in visible.clone() {
            let product = dot(query, k.row(kv_batch, kv_head, key)) * f64::from(operands.scale);
            scores[key] = capped(product, operands.soft_cap.into()) + slope * f64::from(bias(key));
        }
        let sink = operands.sinks.as_ref().map(|s| element::<f32>(s, sinks, [0, 0, 0, head]));
        let seen = visible.map(|key| (scores[key], v.row(kv_batch, kv_head, key)));
        average(seen, sink.map_or(f64::NEG_INFINITY, f64::from), output)
    })?;

    operands.out.scatter(&narrow(operands.out.dtype, &outputs)?, out);
    let mut indices = (0..kv_batches * in_use).map(|i| row_of(i / in_use, i % in_use));
    let past_the_cache = indices.find(|&index| index >= cache_rows as i64);
    Ok(past_the_cache.map(|index| BadIndex {
        purpose: BadIndex::READ,
        index,
        rows: cache_rows as u32,
    }))
}

/// Averages the values of the keys that are `seen`, by the softmax of their scores and the sink's.
fn average<'a>(
    seen: impl Iterator<Item = (f64, &'a [f32])> + Clone,
    sink: f64,
    output: &mut [f32],
) -> Result<()> {
    let best = seen.clone().fold(f64::MIN, |best, (score, _)| best.max(score));
    let (mut total, mut sums) = (0.0, host_buffer::<f64>(output.len())?);
    for (score, values) in seen {
        let weight = (score - best).exp();
        total += weight;
        sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += weight * f64::from(value));
    }
    let normalizer = if total == 0.0 { 0.0 } else { (total + (sink - best).exp()).recip() };
    output.iter_mut().zip(sums).for_each(|(output, sum)| *output = (sum * normalizer) as f32);
    Ok(())
}

fn capped(score: f64, cap: f64) -> f64 {
    if cap == 0.0 { score } else { cap * (score / cap).tanh() }
}

/// Where a number of a tensor that repeats in every dimension starts.
fn offset_of(layout: &Strided, place: [usize; 4]) -> usize {
    (0..4).map(|d| place[d] % layout.shape[d] * layout.strides[d]).sum()
}

fn element<T: Pod>(layout: &Strided, bytes: &[u8], place: [usize; 4]) -> T {
    pod_read_unaligned(&bytes[offset_of(layout, place)..][..size_of::<T>()])
}

/// Some rows of each head of a tensor, as packed f32s.
struct Widened {
    values: Vec<f32>,
    shape: [usize; 4],
}

impl Widened {
    /// `rows` in each of `batches`, which `row_of` finds in the tensor. A number that names no row gets the nearest.
    fn new(
        layout: &Strided,
        bytes: &[u8],
        [batches, rows]: [usize; 2],
        row_of: impl Fn(usize, usize) -> i64 + Sync,
    ) -> Result<Self> {
        let ([_, heads, stored_rows, size], decode) = (layout.shape, decoder(layout.dtype)?);
        let mut values = host_buffer(batches * heads * rows * size)?;
        values.par_chunks_mut(size.max(1)).enumerate().for_each(|(index, row)| {
            let (batch, head) = (index / rows / heads, index / rows % heads);
            let stored = row_of(batch, index % rows).clamp(0, stored_rows as i64 - 1) as usize;
            decode(
                &bytes[offset_of(layout, [batch, head, stored, 0])..][..layout.row_bytes()],
                row,
            );
        });
        Ok(Self { values, shape: [batches, heads, rows, size] })
    }

    fn row(&self, batch: usize, head: usize, row: usize) -> &[f32] {
        let [_, heads, rows, size] = self.shape;
        &self.values[((batch * heads + head) * rows + row) * size..][..size]
    }
}
