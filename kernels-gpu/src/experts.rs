//! A mixture of experts: each token is multiplied with only a few of a layer's many matrices.
//!
//! A *slot* is one of a token's choices. The slots are numbered token by token, and each has one row of the output. Only the
//! device knows what was chosen, so no launch depends on it:
//!
//! | Step | Kernel |
//! |---|---|
//! | Choosing the experts | [`route`](crate::rowwise::experts::route) |
//! | Multiplying a few slots | [`gemv_experts`](crate::matmul::dp4a::gemv::gemv_experts), with thread blocks for each slot |
//! | Multiplying many | [`group`](crate::rowwise::experts::group) sorts them by expert, for a GEMM with the [grouped](crate::matmul::schedule::grouped) schedule |
//! | Adding the results up | [`combine`](crate::rowwise::experts::combine) |

use bytemuck::{Pod, Zeroable};
use simt::{GlobalMut, Parameter};

use crate::bad_index::BadIndex;
use crate::divisor::Divisor;
use crate::formats::Matrix;

/// The id with which a slot asks for no expert, and gets zeros.
pub const NO_EXPERT: i32 = -1;

/// The expert of each slot.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Choices {
    /// A row for each token.
    pub ids: Matrix<i32>,
    /// The slots of a token.
    pub used: Divisor,
    /// The rows of activations that a token has, which its slots take in turn.
    pub inputs: Divisor,
    /// How many experts there are.
    pub experts: u32,
    /// Where an id that names none of them is reported.
    pub status: GlobalMut<u32>,
}

impl Choices {
    /// Those of a matmul without experts.
    pub fn absent() -> Self {
        let (ids, one) =
            (Matrix { start: Default::default(), stride: 0, rows: 0, columns: 0 }, Divisor::new(1));
        Self { ids, used: one, inputs: one, experts: 0, status: Default::default() }
    }

    /// How many slots there are.
    #[inline]
    pub fn slots(self) -> u32 {
        self.ids.rows * self.used.get()
    }

    /// The expert of `slot`, or else the value that stands for all of its outputs.
    #[inline]
    #[track_caller]
    pub fn expert(self, slot: u32) -> Result<u32, f32> {
        let (token, choice) = self.used.divide(slot);
        match self.ids.row(token).load(choice) {
            NO_EXPERT => Err(0.0),
            id => BadIndex::check_read(id, self.experts, self.status).ok_or(f32::NAN),
        }
    }

    /// The row of activations that `slot` multiplies.
    #[inline]
    pub fn input(self, slot: u32) -> u32 {
        let (token, choice) = self.used.divide(slot);
        token * self.inputs.get() + self.inputs.remainder(choice)
    }
}

/// Some slots of one expert, which a GEMM multiplies together.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SlotTile {
    /// The expert.
    pub expert: u32,
    /// The place of the first among all sorted slots, which is a multiple of [`PLACES`](Self::PLACES).
    pub first_place: u32,
    /// How many there are.
    pub count: u32,
}

impl SlotTile {
    /// The swizzle of packed activations repeats after this many.
    pub const PLACES: u32 = 8;
}
