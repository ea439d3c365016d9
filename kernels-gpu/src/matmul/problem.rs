//! The sizes and strides of one matmul, which all its kernels take.

use core::array::from_fn;

use bytemuck::Pod;
use simt::{Global, GlobalMut, Parameter};

use crate::formats::Float;
use crate::formats::kind::{Kind, with_float};

/// The sizes of one matmul, none of them zero unless a kernel says so.
#[derive(Clone, Copy, Debug, Parameter)]
#[repr(C)]
pub struct Problem {
    /// The tokens.
    pub m: u32,
    /// The rows of weights.
    pub n: u32,
    /// The values in a token, and in a row.
    pub k: u32,
    /// How the activations are stored: as floats, or as Q8_1 blocks.
    pub x_kind: Kind,
    /// The bytes from one token to the next in `x`.
    pub x_stride: u64,
    /// The bytes from one row to the next in `w`.
    pub w_stride: u64,
    /// The f32s from one token to the next, for [`store`](Self::store).
    pub y_stride: u64,
    /// What all weights are to be multiplied by: 1, except in [Marlin's format](crate::formats::marlin).
    pub w_scale: f32,
}

impl Problem {
    /// Where a token starts.
    #[inline]
    pub fn token<T: Pod>(self, x: Global<u8>, token: u32) -> Global<T> {
        x.offset(token as usize * self.x_stride as usize).cast()
    }

    /// Loads vectors of `N` activations, which must be floats, and aligned as vectors. `place` gives the
    /// token and the first column of each.
    #[track_caller]
    pub fn load_floats<const N: usize, const VECTORS: usize>(
        self,
        x: Global<u8>,
        place: impl Fn(usize) -> (u32, usize),
    ) -> [[f32; N]; VECTORS] {
        with_float!(self.x_kind, T => from_fn(|i| {
            let (token, column) = place(i);
            self.token::<T>(x, token).load_vector::<N>(column).map(T::widen)
        }))
    }

    /// Writes a bare sum, unless it lies in the part of a tile that hangs over the edge. Kernels that
    /// do more to their sums take an [`Output`](crate::matmul::epilogue::Output) instead.
    #[inline]
    #[track_caller]
    pub fn store(self, y: GlobalMut<f32>, token: u32, row: u32, value: f32) {
        if token < self.m && row < self.n {
            y.store(token as usize * self.y_stride as usize + row as usize, value);
        }
    }
}
