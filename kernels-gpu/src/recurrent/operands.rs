//! The operands of a scan, which it takes [token by token](super::scan) or in [chunks](super::chunks).

use simt::approx::{sigmoid, softplus};
use simt::space::Output;
use simt::{Global, GlobalMut, Parameter};

use super::Floats;
use crate::bad_index::BadIndex;
use crate::divisor::Divisor;

/// What the tokens bring, as `[sequences, tokens, heads, …]`. All but the `decays` have packed rows.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Inputs {
    /// A number for each column of the state. There may be fewer heads of these: see [`Shape::key_heads`].
    pub queries: Floats,
    /// The same.
    pub keys: Floats,
    /// A number for each row of the state.
    pub values: Floats,
    /// One number, or one for each column.
    pub decays: Floats,
    /// One number.
    pub strengths: Floats,
    /// One number, which may be absent. With it, a delta net's gates are as their projections have left them: the decays have
    /// yet to be multiplied by its softplus, and the strengths to go through a sigmoid.
    pub paces: Floats,
}

/// Where the states come from and go.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct States {
    /// `[slots, heads, rows, columns]`.
    pub before: Floats,
    /// Each sequence's slot. Without them, it has that of its own number.
    pub slots: Global<i32>,
    /// How many slots there are.
    pub slot_count: u32,
    /// Where a slot that doesn't exist is reported.
    pub status: GlobalMut<u32>,
    /// `[snapshots, sequences, heads, rows · columns]`: the states after the last token, after the one before it, and so on.
    pub after: Floats<Output>,
    /// How many snapshots there is room for.
    pub snapshots: u32,
}

/// The sizes of a scan.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Shape {
    /// The rows of all states together.
    pub all_rows: u32,
    /// The tokens of a sequence.
    pub tokens: u32,
    /// The heads of values.
    pub heads: Divisor,
    /// The rows of a head's state.
    pub rows: Divisor,
    /// Its columns.
    pub columns: u32,
    /// The lanes of a row are 2 to this power.
    pub lane_bits: u32,
    /// In a delta net, the heads of keys, which repeat in turn. In a selective scan, how many neighbouring heads share one.
    pub key_heads: Divisor,
    /// How many neighbouring sequences share their queries and keys.
    pub key_sharers: Divisor,
    /// What the outputs are multiplied by.
    pub scale: f32,
}

/// The single numbers that a token brings for a head, as they come from memory.
#[derive(Clone, Copy)]
pub(super) struct Gates {
    pub first_decay: f32,
    strength: f32,
    pace: f32,
}

impl Inputs {
    #[inline]
    #[track_caller]
    pub(super) fn load_gates(&self, place: [u32; 4]) -> Gates {
        Gates {
            first_decay: self.decays.at(place).load(0_u32),
            strength: self.strengths.at(place).load(0_u32),
            pace: if self.has_paces() { self.paces.at(place).load(0_u32) } else { 0.0 },
        }
    }

    /// What a token's news are multiplied by, and what its decays are.
    #[inline]
    pub(super) fn strength_and_pace<const IS_DELTA_NET: bool>(&self, gates: Gates) -> (f32, f32) {
        match (IS_DELTA_NET, self.has_paces()) {
            (true, true) => (sigmoid(gates.strength), softplus(gates.pace)),
            (true, false) => (gates.strength, 1.0),
            (false, _) => (softplus(gates.strength), softplus(gates.strength)),
        }
    }

    #[inline]
    fn has_paces(&self) -> bool {
        self.paces.start.address() != 0
    }
}

impl Shape {
    /// Where the key and the query are that serve a head of values.
    #[inline]
    pub(super) fn place_of_key<const IS_DELTA_NET: bool>(
        &self,
        sequence: u32,
        token: u32,
        head: u32,
    ) -> [u32; 4] {
        let (group, in_turn) = self.key_heads.divide(head);
        [self.key_sharers.quotient(sequence), token, if IS_DELTA_NET { in_turn } else { group }, 0]
    }
}

impl States {
    #[inline]
    #[track_caller]
    pub(super) fn slot_of(self, sequence: u32) -> Option<u32> {
        if self.slots.address() == 0 {
            return Some(sequence);
        }
        BadIndex::check_read(self.slots.load(sequence), self.slot_count, self.status)
    }
}
