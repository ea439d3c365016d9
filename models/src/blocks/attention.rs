//! The half of a layer in which each token looks at those before it.
//!
//! A token's queries, keys and values lie side by side, and so do the keys and the values in the cache. That
//! lets the graph make one RoPE of two, and one write to the cache of two:
//!
//! ```text
//! projected    Q Q Q Q Q Q K K V V      six heads, on two of keys and values
//! RoPE         ^^^^^^^^^^^^^^^
//! to the cache             ^^^^^^^
//! ```

use qgemm::op_graph::{OpGraph, View};
use qgemm::{DType, Device, Result, Rope, Tensor};

use super::{Linear, ensure};

/// Causal attention with its projections: multi-head, or grouped-query.
#[derive(Clone, Debug)]
pub struct SelfAttention {
    qkv: Vec<Linear>,
    output: Linear,
    heads: usize,
    kv_heads: usize,
    head_size: usize,
    rope: Option<Rope>,
}

/// The keys and values that one layer has seen, as f16s. [`Layer::new_cache`](super::Layer::new_cache)
/// makes one.
#[derive(Debug)]
pub struct KvCache {
    /// `[batches, 2 · kv_heads, capacity, head_size]`: the heads of keys, then those of values.
    heads: Tensor,
}

impl SelfAttention {
    /// The outputs of `qkv`, one after another, are `heads` queries, `kv_heads` keys and as many values.
    /// Each part is a matmul, so one is fastest; several let the weights be of different types.
    pub fn new(qkv: Vec<Linear>, output: Linear, heads: usize, kv_heads: usize) -> Result<Self> {
        let (mixed, width) = (output.inputs(), output.outputs());
        let are_groups = heads > 0 && heads.is_multiple_of(kv_heads);
        ensure!(are_groups, "{heads} heads can't share {kv_heads} heads of keys evenly");
        let are_heads = mixed > 0 && mixed.is_multiple_of(heads);
        ensure!(are_heads, "the output takes {mixed} values, which are not {heads} heads");
        for taken in qkv.iter().map(Linear::inputs) {
            ensure!(taken == width, "Q, K or V takes {taken} values, but the output gives {width}");
        }
        let given: usize = qkv.iter().map(Linear::outputs).sum();
        let attention = Self { qkv, output, heads, kv_heads, head_size: mixed / heads, rope: None };
        let needed = attention.projected_width();
        ensure!(given == needed, "Q, K and V give {given} values, but the heads need {needed}");
        Ok(attention)
    }

    /// Turns queries and keys by their positions.
    #[must_use]
    pub fn rope(self, rope: Rope) -> Self {
        Self { rope: Some(rope), ..self }
    }

    // ANCHOR: apply
    /// Its result for `x[batches, tokens, width]`, whose keys and values it adds to the `cache`.
    pub(super) fn apply(&self, graph: &mut OpGraph, x: View, positions: View, cache: View) -> View {
        let Self { heads, kv_heads, head_size, .. } = *self;
        let [_, batches, tokens, _] = x.shape;
        let projected = graph.movable(DType::F32, [1, batches, tokens, self.projected_width()]);
        let mut first = 0;
        for part in &self.qkv {
            let outputs = part.apply(graph, x);
            graph.copy(outputs, projected.narrow(3, first..first + part.outputs()));
            first += part.outputs();
        }
        let all_heads = projected.reshape([batches, tokens, heads + 2 * kv_heads, head_size]);
        let q = all_heads.narrow(2, 0..heads);
        let k = all_heads.narrow(2, heads..heads + kv_heads);
        let v = all_heads.narrow(2, heads + kv_heads..heads + 2 * kv_heads);
        if let Some(rope) = &self.rope {
            graph.rope(&[q, k], positions, rope);
        }

        let [q, k, v] = [q, k, v].map(|by_token| by_token.transpose(1, 2));
        let (keys, values) =
            (cache.narrow(1, 0..kv_heads), cache.narrow(1, kv_heads..2 * kv_heads));
        graph.set_rows(k, positions, keys);
        graph.set_rows(v, positions, values);
        let mixed = graph.attention([q, keys, values], positions);
        self.output.apply(graph, mixed.reshape([1, batches, tokens, heads * head_size]))
    }
    // ANCHOR_END: apply

    /// `cache` as a value of `graph`, if it is one for this many `batches`.
    pub(super) fn pin_cache(
        &self,
        graph: &mut OpGraph,
        cache: &KvCache,
        batches: usize,
    ) -> Result<View> {
        let found = cache.heads.shape();
        let needed = self.cache_shape(batches, found[2]);
        ensure!(found == needed, "the cache has shape {found:?}, but must have {needed:?}");
        Ok(graph.pin(&cache.heads))
    }

    pub(super) fn new_cache(
        &self,
        device: &Device,
        batches: usize,
        capacity: usize,
    ) -> Result<KvCache> {
        Ok(KvCache { heads: device.zeros(DType::F16, &self.cache_shape(batches, capacity))? })
    }

    pub(super) fn width(&self) -> usize {
        self.output.outputs()
    }

    pub(super) fn projected_width(&self) -> usize {
        (self.heads + 2 * self.kv_heads) * self.head_size
    }

    pub(super) fn cache_shape(&self, batches: usize, capacity: usize) -> [usize; 4] {
        [batches, 2 * self.kv_heads, capacity, self.head_size]
    }
}
