//! The operands of one attention, and what they mean for a single query.

use core::f32::consts::LOG2_E;
use core::ops::Range;

use bytemuck::Pod;
use compat::f16;
use simt::space::{Input, Output, Space};
use simt::tensor::Element;
use simt::{Global, Parameter, View, approx, f32_to_f16, fma};

use super::source::KvSource;
use crate::divisor::Divisor;
use crate::formats::Float;
use crate::formats::kind::Kind;

/// A tensor whose rows are packed, and are found by batch, head and token. `V` is a view of its elements.
#[derive(Clone, Copy, Default, Parameter)]
#[repr(C)]
pub struct Operand<V> {
    /// Its first element. An operand that is absent has none.
    pub start: V,
    /// The bytes from one batch to the next, then one head, then one token.
    pub strides: [u64; 3],
}

impl<T: Pod, S: Space> Operand<View<T, S>> {
    /// Whether the caller gave it.
    pub fn is_present(&self) -> bool {
        self.start.address() != 0
    }

    /// Where a row starts.
    pub fn row(&self, batch: u32, head: u32, token: u32) -> View<T, S> {
        let [batch_bytes, head_bytes, token_bytes] = self.strides;
        let bytes = u64::from(batch) * batch_bytes
            + u64::from(head) * head_bytes
            + u64::from(token) * token_bytes;
        self.start.cast::<u8>().offset(bytes as usize).cast()
    }
}

/// A row for each query, whose type is told at launch. It is touched too seldom to need instances.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct F32OrF16<S> {
    /// Its rows.
    pub bytes: Operand<View<u8, S>>,
    /// Which of the two types they hold.
    pub kind: Kind,
}

impl<S: Space> F32OrF16<S> {
    /// Whether it holds f16s rather than f32s.
    pub fn is_f16(&self) -> bool {
        self.kind == Kind::F16
    }

    /// The row of `query`. `T` must be the type that it holds.
    pub fn row<T: Pod>(&self, query: Query) -> View<T, S> {
        self.bytes.row(query.batch, query.head, query.token).cast()
    }

    /// One number of the row of `query`.
    #[track_caller]
    pub fn load(&self, query: Query, column: u32) -> f32 {
        if self.is_f16() {
            self.row::<f16>(query).load(column).widen()
        } else {
            self.row::<f32>(query).load(column)
        }
    }
}

impl F32OrF16<Output> {
    /// Writes one output of `query`.
    #[track_caller]
    pub fn store(&self, query: Query, column: u32, value: f32) {
        if self.is_f16() {
            self.row(query).store(column, f32_to_f16(within_f16(value)));
        } else {
            self.row(query).store(column, value);
        }
    }

    /// Writes `count` pairs of neighbouring outputs of `query`, but only within `columns`. `pair(i)`
    /// gives the first column of each, counted from their start, and its numbers.
    pub fn store_pairs(
        &self,
        query: Query,
        columns: Range<u32>,
        count: usize,
        pair: impl Fn(usize) -> (u32, [f32; 2]),
    ) {
        let (first, width) = (columns.start, columns.end - columns.start);
        if self.is_f16() {
            for (column, [left, right]) in (0..count).map(pair) {
                if column < width {
                    let word = f16::pack(within_f16(left), within_f16(right));
                    self.row::<f16>(query).offset(first).offset(column).cast().store(0_u32, word);
                }
            }
        } else {
            for (column, values) in (0..count).map(pair) {
                if column < width {
                    self.row(query).offset(first).store_vector(column, values);
                }
            }
        }
    }
}

/// A row of `q`, and of the output.
#[derive(Clone, Copy)]
pub struct Query {
    /// Its sequence.
    pub batch: u32,
    /// Its head, among those of `q`.
    pub head: u32,
    /// Its place in the sequence's queries.
    pub token: u32,
}

/// One attention, whose output isn't empty. The keys and the values come apart, as [`KvSource`]s.
///
/// Kernels keep scores in base 2: times log₂e, so that the exponential is one instruction.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Problem {
    /// The queries.
    pub q: F32OrF16<Input>,
    /// What to add to the score of each key. It may be absent.
    pub mask: Operand<Global<f16>>,
    /// The last key that a query sees. It may be absent.
    pub positions: Operand<Global<i32>>,
    /// A score for each head, which takes weight and has no value. It may be absent.
    pub sinks: Operand<Global<f32>>,
    /// The output.
    pub out: F32OrF16<Output>,
    /// The sequences.
    pub batches: Divisor,
    /// The heads of `k` and `v`.
    pub kv_heads: Divisor,
    /// The queries in a head.
    pub tokens: u32,
    /// The keys in a head, which may be none.
    pub keys: u32,
    /// The numbers in a query, and in a key.
    pub key_size: u32,
    /// The numbers in a value, and in an output.
    pub value_size: u32,
    /// How many neighbouring batches of `q` share one of `k` and `v`, or one of their index.
    pub batches_per_kv_batch: Divisor,
    /// How many neighbouring heads of `q` share one of `k` and `v`: the group of grouped-query attention.
    pub heads_per_kv_head: Divisor,
    /// After how many batches the mask repeats.
    pub mask_batches: Divisor,
    /// After how many heads the mask repeats.
    pub mask_heads: Divisor,
    /// Without positions, token `i` sees at most this many keys plus `i`. It may be negative.
    pub first_end: i32,
    /// What `q·k` is multiplied by, in base 2.
    pub scale: f32,
    /// What no score may exceed, in base 2; or 0.
    pub soft_cap: f32,
    /// ALiBi's bias; or 0.
    pub max_bias: f32,
}

impl Problem {
    /// The heads of `q`.
    pub fn heads(&self) -> u32 {
        self.kv_heads.get() * self.heads_per_kv_head.get()
    }

    /// The queries of a sequence that read one head of the cache.
    pub fn rows_per_kv_head(&self) -> u32 {
        self.tokens * self.heads_per_kv_head.get()
    }

    /// The keys and the values of a head of the cache, for a batch of `q`.
    pub fn cache_heads<S: KvSource>(&self, k: &S, v: &S, batch: u32, kv_head: u32) -> [S::Head; 2] {
        let kv_batch = self.batches_per_kv_batch.quotient(batch);
        [k.head(kv_batch, kv_head), v.head(kv_batch, kv_head)]
    }

    /// A token sees no key from this one on. Whatever its position, it is at most `keys`.
    pub fn end(&self, batch: u32, token: u32) -> u32 {
        let end = if self.positions.is_present() {
            i64::from(self.positions.row(batch, 0, token).load(0_u32)) + 1
        } else {
            i64::from(self.first_end) + i64::from(token)
        };
        end.max(0).min(self.keys.into()) as u32
    }

    /// The mask's row for `query`.
    pub fn mask_row(&self, query: Query) -> Global<f16> {
        self.mask.row(
            self.mask_batches.remainder(query.batch),
            self.mask_heads.remainder(query.head),
            query.token,
        )
    }

    /// What a head multiplies the mask by, in base 2.
    pub fn slope(&self, head: u32) -> f32 {
        // ALiBi's slopes fall in even steps over a power of two of heads. The `| 1` rules out a panic.
        let first_heads = 1 << (self.heads() | 1).ilog2();
        let half_step = self.max_bias * approx::reciprocal(2.0 * first_heads as f32);
        // Any further heads fall halfway between those.
        let half_steps =
            if head < first_heads { 2 * head + 2 } else { 2 * (head - first_heads) + 1 };
        LOG2_E * approx::exp2(-half_step * half_steps as f32)
    }

    /// A score under the soft cap, of which there must be one.
    pub fn capped(&self, score: f32) -> f32 {
        self.soft_cap * approx::tanh(score * approx::reciprocal(self.soft_cap))
    }

    /// The score of a head's sink, in base 2.
    pub fn sink(&self, head: u32) -> f32 {
        if !self.sinks.is_present() {
            return f32::NEG_INFINITY;
        }
        LOG2_E * self.sinks.row(0, head, 0).load(0_u32)
    }
}

/// An average of f16s fits an f16, even where rounded weights have carried it a little too far.
fn within_f16(value: f32) -> f32 {
    const LARGEST: f32 = 65504.0;
    // The product keeps what isn't finite from passing for a number.
    fma(value, 0.0, value.abs().min(LARGEST).copysign(value))
}
