//! The half of a layer in which each token looks at those before it.
//!
//! A token's queries, keys and values lie side by side, so each step is one op on a window of them:
//!
//! ```text
//! projected    Q Q Q Q Q Q K K V V      six heads, on two of keys and values
//! RoPE         ^^^^^^^^^^^^^^^
//! to the cache             ^^^^^^^
//! ```

use qgemm::{AttentionOptions, DType, Device, MatmulOptions, Result, Rope, Tensor};

use super::{Linear, Workspace, ensure};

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

    /// Adds its result for `x[batches, tokens, width]` to `stream`.
    pub(super) fn forward(
        &self,
        device: &Device,
        x: &Tensor,
        positions: &Tensor,
        cache: &mut KvCache,
        workspace: &mut Workspace,
        stream: &mut Tensor,
    ) -> Result<()> {
        let Self { heads, kv_heads, head_size, .. } = *self;
        let (batches, tokens, found) = (x.shape()[0], x.shape()[1], cache.heads.shape());
        let needed = self.cache_shape(batches, found[2]);
        ensure!(found == needed, "the cache has shape {found:?}, but must have {needed:?}");
        let (projected, rest) = workspace.split(x, self.projected_width())?;
        let (mixed, _) = rest.split(x, heads * head_size)?;

        // ANCHOR: forward
        let mut first = 0;
        for part in &self.qkv {
            let mut outputs = projected.narrow(2, first..first + part.outputs())?;
            part.forward(device, x, MatmulOptions::default(), &mut outputs)?;
            first += part.outputs();
        }
        let by_token = projected.reshape(&[batches, tokens, heads + 2 * kv_heads, head_size])?;
        if let Some(rope) = &self.rope {
            let queries_and_keys = by_token.narrow(2, 0..heads + kv_heads)?;
            device.rope(&queries_and_keys, positions, rope, &mut queries_and_keys.clone())?;
        }
        let by_head = by_token.transpose(1, 2)?;
        let keys_and_values = by_head.narrow(1, heads..heads + 2 * kv_heads)?;
        device.set_rows(&keys_and_values, positions, &mut cache.heads)?;
        device.attention_with(
            &by_head.narrow(1, 0..heads)?,
            &cache.heads.narrow(1, 0..kv_heads)?,
            &cache.heads.narrow(1, kv_heads..2 * kv_heads)?,
            &mut mixed.reshape(&[batches, tokens, heads, head_size])?,
            &AttentionOptions::default().positions(positions),
        )?;
        self.output.forward(device, &mixed, MatmulOptions::default().residual(stream), stream)
        // ANCHOR_END: forward
    }

    pub(super) fn new_cache(
        &self,
        device: &Device,
        batches: usize,
        capacity: usize,
    ) -> Result<KvCache> {
        Ok(KvCache { heads: device.zeros(DType::F16, &self.cache_shape(batches, capacity))? })
    }

    pub(super) fn workspace_bytes(&self, tokens: usize) -> usize {
        let projected = Workspace::bytes_for(tokens, self.projected_width());
        projected.saturating_add(Workspace::bytes_for(tokens, self.output.inputs()))
    }

    pub(super) fn width(&self) -> usize {
        self.output.outputs()
    }

    fn projected_width(&self) -> usize {
        (self.heads + 2 * self.kv_heads) * self.head_size
    }

    fn cache_shape(&self, batches: usize, capacity: usize) -> [usize; 4] {
        [batches, 2 * self.kv_heads, capacity, self.head_size]
    }
}
