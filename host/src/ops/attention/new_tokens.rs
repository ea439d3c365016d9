//! What the graph of ops can have `split-kv` take in: all that a decoding step does between its projection and attention.

use bytemuck::Pod;
use compat::DType;
use kernels::attention::Operand;
use kernels::attention::split_kv::new_tokens::{self as kernel, MOST};
use kernels::formats::kind::Kind;
use simt::Global;

use super::launch::strides;
use super::{AttentionKernel, Operands};
use crate::device::Region;
use crate::error::ensure;
use crate::ops::rowwise::checks::check_epsilon;
use crate::tensor::Strided;
use crate::{Device, Result, Rope, Tensor};

/// The keys or the values of a step's tokens, as a `set_rows` would take them. `T` is a tensor, or its layout.
#[derive(Clone, Debug)]
pub struct NewRows<T = Tensor> {
    /// F32, `[1, heads, tokens, size]`.
    pub rows: T,
    /// I32 or I64, `[tokens]`.
    pub indices: T,
    /// F16, `[1, heads, rows, size]`. Attention's cache must be some of its rows.
    pub table: T,
}

/// One token for each query of a head. Queries and keys are normalized and turned, keys and values are written to their
/// tables, and then attention runs.
#[derive(Clone, Debug)]
pub struct NewTokens<T = Tensor> {
    /// The keys, and the values.
    pub parts: [NewRows<T>; 2],
    /// The gains for queries and for keys, and epsilon.
    pub norm: Option<([T; 2], f32)>,
    /// With the positions, and any frequency factors.
    pub rope: Option<(Rope, T, Option<T>)>,
}

impl NewTokens {
    /// Their layouts, if `split-kv` can take them with these `operands`.
    pub(super) fn check(&self, device: &Device, operands: &Operands) -> Result<NewTokens<Strided>> {
        let ([batches, _, queries, size], heads) = (operands.q.shape, operands.k.shape[1]);
        let tokens = batches * queries;
        let fits = (1..=MOST as usize).contains(&tokens) && !operands.out.is_empty();
        ensure!(fits, Unsupported, "attention takes from 1 to {MOST} new tokens");
        let limit = AttentionKernel::SplitKv.limit(operands, Some(simt::Tier::Sm75));
        ensure!(limit.is_none(), Unsupported, "only `split-kv` takes new tokens");

        let take = |tensor: &Tensor, dtype: DType, shape: [usize; 4]| {
            let found = tensor.strided(device, "an operand of the new tokens")?;
            let fits = found.dtype == dtype && found.shape == shape && found.has_packed_rows();
            ensure!(fits, Shape, "an operand of the new tokens is not {dtype} {shape:?}");
            Ok(found)
        };
        let floats = |tensor: &Tensor, count| take(tensor, DType::F32, [1, 1, 1, count]);
        let (table_rows, index_type) =
            (self.parts[0].table.layout().shape[2], self.parts[0].indices.dtype());
        let is_usable =
            table_rows <= i32::MAX as usize && [DType::I32, DType::I64].contains(&index_type);
        ensure!(is_usable, Shape, "the tables are too long, or their indices no integers");
        let part = |NewRows { rows, indices, table }: &NewRows| -> Result<_> {
            Ok(NewRows {
                rows: take(rows, DType::F32, [1, heads, tokens, size])?,
                indices: take(indices, index_type, [1, 1, 1, tokens])?,
                table: take(table, DType::F16, [1, heads, table_rows, size])?,
            })
        };
        let [k, v] = [part(&self.parts[0])?, part(&self.parts[1])?];
        let are_alike =
            k.window(&operands.k).is_some_and(|window| v.window(&operands.v) == Some(window));
        ensure!(are_alike, Invalid, "the two caches are not the same rows of their tables");
        let mut checked = NewTokens { parts: [k, v], norm: None, rope: None };
        if let Some(([queries, keys], epsilon)) = &self.norm {
            check_epsilon(*epsilon)?;
            checked.norm = Some(([floats(queries, size)?, floats(keys, size)?], *epsilon));
        }
        if let Some((rope, positions, factors)) = &self.rope {
            rope.check_numbers()?;
            let channels = rope.channels.unwrap_or(size);
            let can_turn = channels.is_multiple_of(2) && (2..=size).contains(&channels);
            ensure!(can_turn, Shape, "can't turn {channels} channels of {size}");
            let factors =
                factors.as_ref().map(|factors| floats(factors, channels / 2)).transpose()?;
            checked.rope =
                Some((rope.clone(), take(positions, DType::I32, [1, 1, 1, tokens])?, factors));
        }
        checked.check_apart(operands).map(|()| checked)
    }
}

impl NewTokens<Strided> {
    fn inputs(&self) -> impl Iterator<Item = &Strided> {
        let rows = self.parts.iter().flat_map(|part| [&part.rows, &part.indices]);
        let for_rope =
            self.rope.iter().flat_map(|(_, positions, factors)| factors.iter().chain([positions]));
        rows.chain(self.norm.iter().flat_map(|(gains, _)| gains)).chain(for_rope)
    }

    pub(super) fn regions(&self) -> impl Iterator<Item = &Region> {
        self.inputs()
            .chain(self.parts.iter().map(|part| &part.table))
            .map(|operand| &operand.region)
    }

    fn check_apart(&self, operands: &Operands) -> Result<()> {
        let Operands { q, rows, mask, positions, sinks, out, .. } = operands;
        let others = [rows, mask, positions, sinks].into_iter().flatten().chain([q]);
        let outputs = [out, &self.parts[0].table, &self.parts[1].table];
        let mut inputs = self.inputs().chain(others);
        let is_written = inputs.any(|input| outputs.iter().any(|output| output.may_overlap(input)));
        let clash = (0..3).any(|i| outputs[i].may_overlap(outputs[(i + 1) % 3]));
        ensure!(!is_written && !clash, Invalid, "an operand of the new tokens overlaps an output");
        Ok(())
    }

    pub(super) fn for_kernel(&self, operands: &Operands, status: &Region) -> kernel::NewTokens {
        let [batches, _, queries, size] = operands.q.shape;
        let norm = self.norm.as_ref().map(|([queries, keys], epsilon)| kernel::HeadNorm {
            query_gains: queries.region.global(),
            key_gains: keys.region.global(),
            root_of_epsilon: epsilon.sqrt(),
        });
        let rope =
            self.rope.as_ref().map(|(Rope { rotation, channels, .. }, positions, factors)| {
                let pairs = channels.unwrap_or(size) / 2;
                kernel::Rope {
                    frequencies: rotation.frequencies(pairs),
                    positions: positions.region.global(),
                    factors: start_of(factors),
                    magnitude: rotation.gain() as f32,
                    pairs: pairs as u32,
                    is_neox: rotation.is_neox.into(),
                }
            });
        let [k, v] = &self.parts;
        let [first_row, rows_per_batch] = k.window(&operands.k).expect("the op has checked it");
        kernel::NewTokens {
            k: k.for_kernel(),
            v: v.for_kernel(),
            norm: norm.unwrap_or_default(),
            rope: rope.unwrap_or_default(),
            status: status.global_mut(),
            count: (batches * queries) as u32,
            index_kind: Kind::of(k.indices.dtype),
            table_rows: k.table.shape[2] as u32,
            first_row,
            rows_per_batch,
        }
    }
}

fn start_of<T: Pod>(operand: &Option<Strided>) -> Global<T> {
    operand.as_ref().map_or_else(Global::default, |operand| operand.region.global())
}

impl NewRows<Strided> {
    /// If `cache` is some rows of the table: the first of them, and how many rows its batches are apart.
    fn window(&self, cache: &Strided) -> Option<[u32; 2]> {
        let ([_, head_bytes, row_bytes], [batch_bytes, cache_head_bytes, cache_row_bytes]) =
            (strides(&self.table), strides(cache));
        let in_rows =
            |bytes: u64| bytes.checked_div(row_bytes).filter(|rows| rows * row_bytes == bytes);
        let first = in_rows(cache.region.address().checked_sub(self.table.region.address())?)?;
        let (apart, [batches, _, rows, _]) =
            (in_rows(batch_bytes)?, cache.shape.map(|extent| extent as u64));
        let is_inside =
            first + batches.checked_sub(1)? * apart + rows <= self.table.shape[2] as u64;
        let steps_alike =
            head_bytes == cache_head_bytes && (rows <= 1 || row_bytes == cache_row_bytes);
        (cache.dtype == DType::F16 && is_inside && steps_alike)
            .then_some([first as u32, apart as u32])
    }

    fn for_kernel(&self) -> kernel::NewRows {
        kernel::NewRows {
            rows: Operand { start: self.rows.region.global(), strides: strides(&self.rows) },
            table: Operand { start: self.table.region.global_mut(), strides: strides(&self.table) },
            indices: self.indices.region.global(),
        }
    }
}
