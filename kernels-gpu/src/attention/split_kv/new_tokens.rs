//! The tokens of a decoding step, as their projection has left them.
//!
//! Their queries and keys have yet to be normalized and turned, and their keys and values to be written to the cache. As
//! launches of their own, those steps would take longer than attention does. But no block can wait for another to
//! write a row. So *every block works out the new rows of its head for itself*, and reads them from its shared memory
//! wherever the cache is going to have them. One of the blocks also writes each there.

use compat::f16;
use simt::{Global, GlobalMut, Parameter, warp};

use crate::attention::Operand;
use crate::bad_index::BadIndex;
use crate::formats::kind::Kind;
use crate::rotation::Frequencies;

/// The most that there can be: each lane of a half warp knows where one goes.
pub const MOST: u32 = warp::SIZE / 2;
/// The row of a token that goes nowhere.
pub(super) const NO_ROW: u32 = u32::MAX;

/// One token for each query of a head, in the order of the batches; or none.
#[derive(Clone, Copy, Default, Parameter)]
#[repr(C)]
pub struct NewTokens {
    /// Their keys.
    pub k: NewRows,
    /// Their values.
    pub v: NewRows,
    /// What is done to queries and keys first.
    pub norm: HeadNorm,
    /// And then.
    pub rope: Rope,
    /// Where a [`BadIndex`] is reported.
    pub status: GlobalMut<u32>,
    /// How many there are.
    pub count: u32,
    /// Whether their indices are I32 or I64.
    pub index_kind: Kind,
    /// The rows of each table.
    pub table_rows: u32,
    /// Which of them is the first that attention reads.
    pub first_row: u32,
    /// The rows from one of its batches to the next.
    pub rows_per_batch: u32,
}

/// The keys or the values of the new tokens, and where they go.
#[derive(Clone, Copy, Default, Parameter)]
#[repr(C)]
pub struct NewRows {
    /// A row for each head and token.
    pub rows: Operand<Global<f32>>,
    /// The whole cache, of which attention may read only a part.
    pub table: Operand<GlobalMut<f16>>,
    /// For each token, its row of that.
    pub indices: Global<u32>,
}

/// RMSNorm of each head.
#[derive(Clone, Copy, Default, Parameter)]
#[repr(C)]
pub struct HeadNorm {
    /// One for each column of a query. Without them there is no norm.
    pub query_gains: Global<f32>,
    /// And of a key.
    pub key_gains: Global<f32>,
    /// The root of what is added to the mean square.
    pub root_of_epsilon: f32,
}

/// Rotary position embedding.
#[derive(Clone, Copy, Default, Parameter)]
#[repr(C)]
pub struct Rope {
    /// In radians for each position.
    pub frequencies: Frequencies,
    /// One for each token.
    pub positions: Global<i32>,
    /// A divisor for each frequency. They may be absent.
    pub factors: Global<f32>,
    /// What the channels that turn are multiplied by.
    pub magnitude: f32,
    /// How many pairs of a head turn, which may be none.
    pub pairs: u32,
    /// Whether a pair has a channel in each half of those, rather than two neighbours.
    pub is_neox: u32,
}

impl NewTokens {
    /// Lane `t` loads the index for the key of token `t`, and lane `16 + t` that for its value. It gives the low and the high word.
    #[inline]
    pub(super) fn load_index(&self) -> [u32; 2] {
        let token = warp::lane_id() % MOST;
        let indices = if warp::lane_id() < MOST { self.k.indices } else { self.v.indices };
        match (token < self.count, self.index_kind) {
            (false, _) => [0; 2],
            (true, Kind::I64) => indices.load_vector(2 * token),
            (true, _) => [indices.load(token), 0],
        }
    }

    /// The table's row that this lane's index names.
    #[inline]
    pub(super) fn row_of(&self, [low, high]: [u32; 2]) -> u32 {
        if warp::lane_id() % MOST >= self.count {
            return NO_ROW;
        }
        if high == 0 && low < self.table_rows {
            return low;
        }
        let index = match self.index_kind {
            Kind::I64 => bytemuck::cast([low, high]),
            _ => low.cast_signed().into(),
        };
        BadIndex { purpose: BadIndex::WRITE, index, rows: self.table_rows }.report(self.status);
        NO_ROW
    }
}

impl Rope {
    /// The columns of a head's `pair`. Those that don't turn are taken as neighbours.
    #[inline]
    pub(super) fn columns(&self, pair: u32) -> [u32; 2] {
        if self.is_neox != 0 && pair < self.pairs {
            [pair, pair + self.pairs]
        } else {
            [2 * pair, 2 * pair + 1]
        }
    }
}
