//! What a caller can ask of an attention.

use super::AttentionKernel;
use crate::Tensor;

/// How [`Device::attention_with`](crate::Device::attention_with) departs from
/// [`Device::attention`](crate::Device::attention).
///
/// A key's score is `scale · q·k`, under the soft cap, plus `slope · mask`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    pub(super) is_causal: bool,
    pub(super) positions: Option<Tensor>,
    pub(super) rows: Option<Tensor>,
    pub(super) mask: Option<Tensor>,
    pub(super) sinks: Option<Tensor>,
    pub(super) scale: Option<f32>,
    pub(super) soft_cap: f32,
    pub(super) max_bias: f32,
    pub(super) kernel: Option<AttentionKernel>,
}

impl AttentionOptions {
    /// Takes the queries for the last tokens of the sequence, and hides from each the keys after its
    /// own: token `i` sees keys `0..=keys − tokens + i`.
    pub fn causal(self) -> Self {
        Self { is_causal: true, ..self }
    }

    /// Like [`causal`](Self::causal), which it overrides, but token `i` sees keys `0..=positions[i]`.
    ///
    /// `positions` is I32, `[tokens]` or `[batches, tokens]`, and is read when the op runs: one graph
    /// serves every step, at the cost of only the keys in use. A negative position sees no key, and
    /// one past the cache sees them all.
    pub fn positions(self, positions: &Tensor) -> Self {
        Self { positions: Some(positions.clone()), ..self }
    }

    /// Takes key `i` of each batch, and its value, from row `rows[batch, i]` of a cache that has one batch.
    /// That is how many sequences share a cache. The mask and the positions count keys, not rows.
    ///
    /// `rows` is I32, `[keys]` or `[kv_batches, keys]`, and is read when the op runs. A negative one is
    /// padding, for the mask or the positions to hide, and reads as row 0. One past the cache is an error of
    /// the next [`synchronize`](crate::Device::synchronize) or read, if the op comes to it.
    pub fn rows(self, rows: &Tensor) -> Self {
        Self { rows: Some(rows.clone()), ..self }
    }

    /// Adds `mask` to the scores, where −∞ hides a key.
    ///
    /// It is F16, `[mask_batches, mask_heads, rows, keys]`, with at least a row for each token. It
    /// repeats over batches and heads, whose counts its own must divide.
    pub fn mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// Gives each head one more score, from the F32 `[heads]` tensor, which takes weight but has no value.
    pub fn sinks(self, sinks: &Tensor) -> Self {
        Self { sinks: Some(sinks.clone()), ..self }
    }

    /// Multiplies `q·k` by `scale`, rather than by `1 / √size`.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Turns each scaled product `t` into `cap · tanh(t / cap)`. A cap of 0 is none.
    pub fn soft_cap(self, cap: f32) -> Self {
        Self { soft_cap: cap, ..self }
    }

    /// ALiBi: the mask holds distances, and the heads' slopes fall from about 1 to `2^−max_bias`.
    /// With 0, every slope is 1.
    pub fn alibi(self, max_bias: f32) -> Self {
        Self { max_bias, ..self }
    }

    /// Runs `kernel` rather than the one that would be chosen.
    pub fn kernel(self, kernel: AttentionKernel) -> Self {
        Self { kernel: Some(kernel), ..self }
    }
}
