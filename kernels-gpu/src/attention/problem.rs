//! The operands of one attention, and what they mean for a single query.

use core::f32::consts::LOG2_E;

use bytemuck::Pod;
use compat::f16;
use simt::tensor::Element;
use simt::{Global, GlobalMut, Parameter, approx, f32_to_f16, fma};

/// A tensor whose rows are packed, and are found by batch, head and token.
#[derive(Clone, Copy, Default, Parameter)]
#[repr(C)]
pub struct Operand<V> {
    /// Its bytes. An operand that is absent has none.
    pub start: V,
    /// The bytes from one batch to the next, then one head, then one token.
    pub strides: [u64; 3],
}

impl<V> Operand<V> {
    /// The bytes before a row.
    pub fn offset(&self, batch: u32, head: u32, token: u32) -> usize {
        let [batches, heads, tokens] = self.strides;
        (u64::from(batch) * batches + u64::from(head) * heads + u64::from(token) * tokens) as usize
    }
}

impl Operand<Global<u8>> {
    /// Whether the caller gave it.
    pub fn is_present(&self) -> bool {
        self.start.address() != 0
    }

    /// Where a row starts.
    pub fn row<T: Pod>(&self, batch: u32, head: u32, token: u32) -> Global<T> {
        self.start.offset(self.offset(batch, head, token)).cast()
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

/// One attention, whose output isn't empty.
///
/// Kernels keep scores in *bits*: times log₂e, so that the exponential is one instruction.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Problem {
    /// The queries, as f32s or f16s.
    pub q: Operand<Global<u8>>,
    /// The keys, as f16s.
    pub k: Operand<Global<u8>>,
    /// The values, as f16s.
    pub v: Operand<Global<u8>>,
    /// An f16 for each key, to add to its score. It may be absent.
    pub mask: Operand<Global<u8>>,
    /// The last key that a query sees, as an i32. It may be absent.
    pub positions: Operand<Global<u8>>,
    /// An f32 score for each head, which takes weight and has no value. It may be absent.
    pub sinks: Operand<Global<u8>>,
    /// The output, as f32s or f16s.
    pub out: Operand<GlobalMut<u8>>,
    /// The sequences.
    pub batches: u32,
    /// The heads of `k` and `v`.
    pub kv_heads: u32,
    /// The queries in a head.
    pub tokens: u32,
    /// The keys in a head, which may be none.
    pub keys: u32,
    /// The numbers in a query, and in a key.
    pub key_size: u32,
    /// The numbers in a value, and in an output.
    pub value_size: u32,
    /// How many neighbouring batches, and how many heads, of `q` share one of `k` and `v`.
    pub sharing: [u32; 2],
    /// After how many batches, and how many heads, the mask repeats.
    pub mask_period: [u32; 2],
    /// Without positions, token `i` sees at most this many keys plus `i`. It may be negative.
    pub first_end: i32,
    /// What `q·k` is multiplied by, in bits.
    pub scale: f32,
    /// What no score may exceed, in bits; or 0.
    pub soft_cap: f32,
    /// ALiBi's bias; or 0.
    pub max_bias: f32,
    /// The bytes in a number of `q`.
    pub q_width: u32,
    /// The bytes in a number of the output.
    pub out_width: u32,
}

impl Problem {
    /// The heads of `q` that share one of `k` and `v`.
    pub fn group(&self) -> u32 {
        self.sharing[1]
    }

    /// The heads of `q`.
    pub fn heads(&self) -> u32 {
        self.kv_heads * self.group()
    }

    /// Whether `q` holds f16s rather than f32s.
    pub fn has_f16_queries(&self) -> bool {
        self.q_width == 2
    }

    /// Where `query` starts.
    pub fn query<T: Pod>(&self, query: Query) -> Global<T> {
        self.q.row(query.batch, query.head, query.token)
    }

    /// The first key and the first value of a head of the cache, for a batch of `q`.
    pub fn cache(&self, batch: u32, kv_head: u32) -> [Global<f16>; 2] {
        [&self.k, &self.v].map(|cache| cache.row(batch / self.sharing[0], kv_head, 0))
    }

    /// A token sees no key from this one on. Whatever its position, it is at most `keys`.
    pub fn end(&self, batch: u32, token: u32) -> u32 {
        let end = if self.positions.is_present() {
            i64::from(self.positions.row::<i32>(batch, 0, token).load(0_u32)) + 1
        } else {
            i64::from(self.first_end) + i64::from(token)
        };
        end.max(0).min(self.keys.into()) as u32
    }

    /// The mask's row for `query`.
    pub fn mask_row(&self, query: Query) -> Global<f16> {
        let [batches, heads] = self.mask_period;
        self.mask.row(query.batch % batches, query.head % heads, query.token)
    }

    /// What a head multiplies the mask by, in bits.
    pub fn slope(&self, head: u32) -> f32 {
        let whole = 1 << (self.heads() | 1).ilog2();
        // Heads past a power of two fall between the others.
        let halves = if head < whole { 2 * head + 2 } else { 2 * (head - whole) + 1 };
        let step = self.max_bias * approx::reciprocal(2.0 * whole as f32);
        LOG2_E * approx::exp2(-step * halves as f32)
    }

    /// A score under the soft cap, of which there must be one.
    pub fn capped(&self, score: f32) -> f32 {
        self.soft_cap * approx::tanh(score * approx::reciprocal(self.soft_cap))
    }

    /// The score of a head's sink, in bits.
    pub fn sink(&self, head: u32) -> f32 {
        if !self.sinks.is_present() {
            return f32::NEG_INFINITY;
        }
        LOG2_E * self.sinks.row::<f32>(0, head, 0).load(0_u32)
    }

    /// Writes one output of `query`.
    #[track_caller]
    pub fn store(&self, query: Query, column: u32, value: f32) {
        if self.out_width == 2 {
            self.output(query).store(column, f32_to_f16(within_f16(value)));
        } else {
            self.output(query).store(column, value);
        }
    }

    /// Writes `count` pairs of neighbouring outputs of `query`, but none from column `end` on. `pair`
    /// gives the first column and the numbers of each.
    pub fn store_pairs(
        &self,
        query: Query,
        end: u32,
        count: usize,
        pair: impl Fn(usize) -> (u32, [f32; 2]),
    ) {
        let for_each = |store: &dyn Fn(u32, [f32; 2])| {
            for (column, values) in (0..count).map(&pair) {
                if column < end {
                    store(column, values);
                }
            }
        };
        if self.out_width == 2 {
            for_each(&|column, [first, second]| {
                let word = f16::pack(within_f16(first), within_f16(second));
                self.output::<f16>(query).offset(column).cast().store(0_u32, word);
            });
        } else {
            for_each(&|column, values| self.output(query).store_vector(column, values));
        }
    }

    fn output<T: Pod>(&self, query: Query) -> GlobalMut<T> {
        self.out.start.offset(self.out.offset(query.batch, query.head, query.token)).cast()
    }
}

/// An average of f16s fits an f16, even where rounded weights have carried it a little too far.
fn within_f16(value: f32) -> f32 {
    const LARGEST: f32 = 65504.0;
    // The product keeps what isn't finite from passing for a number.
    fma(value, 0.0, value.abs().min(LARGEST).copysign(value))
}
