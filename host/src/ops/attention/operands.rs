//! Checking the arguments of an attention.

use compat::DType;

use super::{AttentionOptions, Operands};
use crate::error::ensure;
use crate::formats::require;
use crate::tensor::Strided;
use crate::{CACHE_TYPES, Device, Result, Tensor};

/// Kernels count queries and keys in 32 bits, with room for a tile to hang over the edge.
const MAX_COUNT: usize = i32::MAX as usize;
/// The plain kernel spreads a head along an axis of the grid that is limited.
const MAX_SIZE: usize = 1 << 20;

impl Operands {
    pub(super) fn new(
        device: &Device,
        [q, k, v, out]: [&Tensor; 4],
        options: &AttentionOptions,
    ) -> Result<Self> {
        let take = |tensor: &Tensor, what: &str, types: &[DType]| {
            require(format_args!("take attention's {what} as"), tensor.dtype(), types)?;
            tensor.strided(device, what)
        };
        let take_any = |tensor: &Option<Tensor>, what, dtype| {
            tensor.as_ref().map(|tensor| take(tensor, what, &[dtype])).transpose()
        };
        let q = take(q, "q", &[DType::F32, DType::F16])?;
        let operands = Self {
            k: take(k, "k", CACHE_TYPES)?,
            v: take(v, "v", CACHE_TYPES)?,
            out: take(out, "out", &[DType::F32, DType::F16])?,
            rows: take_any(&options.rows, "rows", DType::I32)?,
            mask: take_any(&options.mask, "mask", DType::F16)?,
            positions: take_any(&options.positions, "positions", DType::I32)?,
            sinks: take_any(&options.sinks, "sinks", DType::F32)?,
            is_causal: options.is_causal,
            scale: options.scale.unwrap_or((q.shape[3].max(1) as f32).sqrt().recip()),
            soft_cap: options.soft_cap,
            max_bias: options.max_bias,
            q,
        };
        operands.check_rows()?;
        operands.check_shapes()?;
        operands.check_optional_shapes()?;
        operands.check_numbers()?;
        for (input, what) in operands.inputs() {
            let overlaps = input.is_some_and(|input| input.region.overlaps(&operands.out.region));
            ensure!(!overlaps, Invalid, "the output overlaps {what}");
        }
        Ok(operands)
    }

    /// Every input, with its name.
    pub(super) fn inputs(&self) -> [(Option<&Strided>, &'static str); 7] {
        [
            (Some(&self.q), "q"),
            (Some(&self.k), "k"),
            (Some(&self.v), "v"),
            (self.rows.as_ref(), "the rows"),
            (self.mask.as_ref(), "the mask"),
            (self.positions.as_ref(), "the positions"),
            (self.sinks.as_ref(), "the sinks"),
        ]
    }

    fn check_rows(&self) -> Result<()> {
        let (Some(Strided { shape: rows, .. }), k) = (&self.rows, self.k.shape) else {
            return Ok(());
        };
        ensure!(
            k[0] == 1,
            Shape,
            "k has shape {k:?}, but a cache whose rows are named has one batch"
        );
        ensure!(k[2] > 0 || rows[3] == 0, Shape, "k has shape {k:?}, so there is no row to name");
        ensure!(
            rows[..2] == [1, 1] && self.q.shape[0].is_multiple_of(rows[2]),
            Shape,
            "the rows have shape {rows:?}, but must be [keys], or have batches that divide q's {}",
            self.q.shape[0]
        );
        Ok(())
    }

    fn check_shapes(&self) -> Result<()> {
        let (q @ [batches, heads, tokens, size], k) = (self.q.shape, self.k.shape);
        let (v @ [kv_batches, kv_heads, keys, value_size], out) = (self.v.shape, self.out.shape);
        ensure!(k[3] == size, Shape, "k has shape {k:?}, but q {q:?} needs keys of {size} values");
        ensure!(
            k[..3] == v[..3],
            Shape,
            "k {k:?} and v {v:?} may differ only in the last dimension"
        );
        ensure!(
            batches.is_multiple_of(kv_batches) && heads.is_multiple_of(kv_heads),
            Shape,
            "the batches and heads of k {k:?} must divide those of q {q:?}"
        );
        let expected = [batches, tokens, heads, value_size];
        ensure!(
            out == expected,
            Shape,
            "out has shape {out:?}, but q {q:?} and v {v:?} give {expected:?}"
        );
        let (count, size) =
            (keys.max(self.keys()).max(batches * heads * tokens), size.max(value_size));
        ensure!(
            count <= MAX_COUNT,
            Shape,
            "attention takes up to {MAX_COUNT} queries or keys, not {count}"
        );
        ensure!(
            size <= MAX_SIZE,
            Shape,
            "attention takes heads of up to {MAX_SIZE} values, not {size}"
        );
        Ok(())
    }

    fn check_optional_shapes(&self) -> Result<()> {
        let ([batches, heads, tokens, _], keys) = (self.q.shape, self.keys());
        let shape_of = |operand: &Option<Strided>| operand.as_ref().map(|operand| operand.shape);
        if let Some(mask @ [mask_batches, mask_heads, rows, columns]) = shape_of(&self.mask) {
            ensure!(
                rows >= tokens && columns == keys,
                Shape,
                "the mask has shape {mask:?}, but needs at least {tokens} rows of {keys} values"
            );
            ensure!(
                batches.is_multiple_of(mask_batches) && heads.is_multiple_of(mask_heads),
                Shape,
                "a mask of shape {mask:?} can't repeat over {batches} batches of {heads} heads"
            );
        }
        if let Some(positions) = shape_of(&self.positions) {
            ensure!(
                [[1, 1, 1, tokens], [1, 1, batches, tokens]].contains(&positions),
                Shape,
                "the positions have shape {positions:?}, but must be [{tokens}] or [{batches}, {tokens}]"
            );
        }
        if let Some(sinks) = shape_of(&self.sinks) {
            ensure!(
                sinks == [1, 1, 1, heads],
                Shape,
                "the sinks have shape {sinks:?}, but must be [{heads}]"
            );
        }
        Ok(())
    }

    fn check_numbers(&self) -> Result<()> {
        /// Kernels multiply these numbers by large powers of two, and take their reciprocals.
        const MOST: f32 = 1e18;
        let Self { scale, soft_cap, max_bias, .. } = *self;
        ensure!(
            (-MOST..=MOST).contains(&scale),
            Invalid,
            "the scale must be within ±{MOST:e}, but is {scale:e}"
        );
        for (number, what) in [(soft_cap, "the soft cap"), (max_bias, "ALiBi's bias")] {
            let is_usable = number == 0.0 || (MOST.recip()..=MOST).contains(&number);
            ensure!(
                is_usable,
                Invalid,
                "{what} must be 0, or from 1e-18 to {MOST:e}, but is {number:e}"
            );
        }
        ensure!(
            max_bias == 0.0 || self.mask.is_some(),
            Invalid,
            "ALiBi needs a mask that holds the distances"
        );
        Ok(())
    }
}
