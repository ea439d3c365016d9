//! What a matmul does with a sum while it is still in a register:
//!
//! `y = activation(sum + bias) · gate + residual`
//!
//! As ops of their own, each of these would be a launch and a trip through memory. Here an absent one
//! costs a branch that all threads take together.

#[cfg(feature = "matmul")]
pub mod finish;
#[cfg(any(feature = "dp4a", feature = "mma"))]
pub mod gemv;
pub mod grouped;
#[cfg(feature = "matmul")]
pub mod reduce;
#[cfg(feature = "mma")]
pub mod split_k;
pub mod tile;
pub mod usual;

use core::array::from_fn;

use bytemuck::Zeroable;
use simt::space::{self, Space};
use simt::{Global, Parameter, View, thread, warp};

use crate::activation::Activation;
use crate::formats::Float;
use crate::formats::kind::{Kind, with_float};

/// A token and a row. The row is wide, so that a constant added to it ends up inside the instruction.
pub type Place = (u32, usize);

/// A matrix of floats, indexed by token and row as `y` is.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Floats<S> {
    /// Its first value.
    pub start: View<u8, S>,
    /// The values from one token to the next.
    pub stride: u64,
    /// The type of its values, unless it is absent.
    pub kind: Kind,
}

impl<S: Space> Floats<S> {
    /// Where the value for a token and a row is.
    pub fn at<T: Float>(self, (token, row): Place) -> View<T, S> {
        self.start.cast().offset(token as usize * self.stride as usize + row)
    }

    /// The same F32s from `token` on.
    fn starting_at(self, token: u32) -> Self {
        Self { start: self.at::<f32>((token, 0)).cast(), ..self }
    }

    /// Its value at each place that there is, or else the one that is `absent`.
    fn load<const N: usize>(self, place: impl Fn(usize) -> Option<Place>, absent: f32) -> [f32; N] {
        self.combine([absent; N], place, |_, loaded| loaded)
    }

    /// Combines each of `values` with the matrix's value at its place, if it has a place.
    fn combine<const N: usize>(
        self,
        values: [f32; N],
        place: impl Fn(usize) -> Option<Place>,
        combine: impl Fn(f32, f32) -> f32,
    ) -> [f32; N] {
        if self.kind == Kind::ABSENT {
            return values;
        }
        let loaded: [f32; N] = with_float!(self.kind, T => from_fn(|i| {
            place(i).map_or(T::zeroed(), |place| self.at::<T>(place).load(0_u32)).widen()
        }));
        from_fn(|i| combine(values[i], loaded[i]))
    }
}

/// What is combined with some sums, for a kernel that loads it ahead of them.
#[derive(Clone, Copy)]
pub struct Operands<const N: usize> {
    biases: [f32; N],
    gates: [f32; N],
    residuals: [f32; N],
}

impl<const N: usize> Operands<N> {
    /// What changes no sum, not even −0.
    pub const NEUTRAL: Self = Self { biases: [-0.0; N], gates: [1.0; N], residuals: [-0.0; N] };
}

/// Where a matmul's sums go, and what is done to them on the way.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Epilogue {
    /// The result.
    pub y: Floats<space::Output>,
    /// One token, which serves for all.
    pub bias: Floats<space::Input>,
    /// It may be `y` itself.
    pub gate: Floats<space::Input>,
    /// It may be `y` itself.
    pub residual: Floats<space::Input>,
    /// If there are any, what repacking found of each row group, which isn't zero if tensor cores are to leave that group
    /// to the [`wide_range`](super::float::wide_range) kernel.
    pub exceeds_f16: Global<u64>,
    /// What follows the bias.
    pub activation: Activation,
    /// The tokens of `y`.
    pub tokens: u32,
    /// Its outputs for each.
    pub rows: u32,
    /// 1 if there is no bias, activation, gate or residual, which one branch then finds out; else 0.
    pub bare: u32,
}

impl Epilogue {
    /// Whether there is nothing to do with a sum but store it.
    #[inline]
    pub fn is_bare(self) -> bool {
        self.bare != 0
    }

    /// Whether tensor cores are to store the outputs of `row_group`, which must exist.
    #[inline]
    pub fn is_for_tensor_cores(self, row_group: u32) -> bool {
        self.exceeds_f16.address() == 0 || self.exceeds_f16.load(row_group) == 0
    }

    /// With the bias of one `expert`, where it has a token of F32s for each.
    #[inline]
    #[must_use]
    pub fn of_expert(self, expert: u32) -> Self {
        Self { bias: self.bias.starting_at(expert), ..self }
    }

    /// For only one of its tokens, where `y` and any gate are F32s, and there is no residual.
    #[inline]
    #[must_use]
    pub fn of_slot(self, slot: u32) -> Self {
        Self { y: self.y.starting_at(slot), gate: self.gate.starting_at(slot), tokens: 1, ..self }
    }

    /// The thread block sets all the F32s of the first token to `value`.
    #[inline]
    pub fn fill(self, value: f32) {
        for row in (thread::thread_idx_x()..self.rows).step_by(thread::block_dim_x() as usize) {
            self.y.at((0, row as usize)).store(0_u32, value);
        }
    }

    /// Finishes and writes one sum, unless it lies in the part of a tile that hangs over the edge.
    #[inline]
    pub fn store(self, token: u32, row: u32, sum: f32) {
        self.store_all([sum], |_| (token, row as usize));
    }

    /// The same for several, where `place` gives the token and the row of each.
    pub fn store_all<const N: usize>(self, mut sums: [f32; N], place: impl Fn(usize) -> Place) {
        let inside = |i| self.inside(place(i));
        if !self.is_bare() {
            sums =
                self.bias.combine(sums, |i| self.inside((0, place(i).1)), |sum, bias| sum + bias);
            sums = self.activation.apply(sums);
            sums = self.gate.combine(sums, inside, |sum, gate| sum * gate);
            sums = self.residual.combine(sums, inside, |sum, residual| sum + residual);
        }
        self.write(sums, inside);
    }

    /// What [`store_with`](Self::store_with) needs for the sums at these places.
    pub fn load_operands<const N: usize>(self, place: impl Fn(usize) -> Place) -> Operands<N> {
        let Operands { biases: [bias], gates: [gate], residuals: [residual] } = Operands::NEUTRAL;
        Operands {
            biases: self.bias.load(|i| self.inside((0, place(i).1)), bias),
            gates: self.gate.load(|i| self.inside(place(i)), gate),
            residuals: self.residual.load(|i| self.inside(place(i)), residual),
        }
    }

    /// [`store_all`](Self::store_all) with the `operands` at hand. The activation is also multiplied by `ups`, which are the
    /// sums of a [second matrix](super::fusion::Fusion::up).
    pub fn store_with<const N: usize>(
        self,
        sums: [f32; N],
        ups: [f32; N],
        operands: Operands<N>,
        place: impl Fn(usize) -> Place,
    ) {
        let Operands { biases, gates, residuals } = operands;
        let biased: [f32; N] = from_fn(|i| sums[i] + biases[i]);
        let activated = if self.activation == Activation::NONE {
            biased
        } else {
            self.activation.apply(biased)
        };
        let outputs: [f32; N] = from_fn(|i| activated[i] * ups[i] * gates[i] + residuals[i]);
        self.write(outputs, |i| self.inside(place(i)));
    }

    #[inline]
    fn inside(self, place @ (token, row): Place) -> Option<Place> {
        (token < self.tokens && row < self.rows as usize).then_some(place)
    }

    fn write<const N: usize>(self, outputs: [f32; N], place: impl Fn(usize) -> Option<Place>) {
        with_float!(self.y.kind, T => for i in 0..N {
            if let Some(place) = place(i) {
                self.y.at::<T>(place).store(0_u32, T::narrow(outputs[i]));
            }
        });
    }
}

/// The sum of what two lanes `distance` apart have of `low`, in the one that `takes_low`, and of `high` in the other.
///
/// A lane hands over the value that it won't end up with, so two sums take one shuffle.
#[inline]
pub fn trade(low: f32, high: f32, takes_low: bool, distance: u32) -> f32 {
    let (kept, given) = if takes_low { (low, high) } else { (high, low) };
    kept + warp::shuffle_xor(given, distance)
}
