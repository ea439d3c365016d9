//! The sizes and strides of one matmul, which all its kernels take.

use bytemuck::{Pod, Zeroable};
use simt::{Global, GlobalMut};

/// The sizes of one matmul, none of them zero unless a kernel says so.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Problem {
    /// The tokens.
    pub m: u32,
    /// The rows of weights.
    pub n: u32,
    /// The values in a token, and in a row.
    pub k: u32,
    /// How the activations are stored.
    pub x_kind: ActivationKind,
    /// The bytes from one token to the next in `x`.
    pub x_stride: u64,
    /// The bytes from one row to the next in `w`.
    pub w_stride: u64,
    /// The f32s from one token to the next in `y`.
    pub y_stride: u64,
}

/// How activations are stored. Kernels branch on it once for many weights, so it needs no instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct ActivationKind(u32);

impl ActivationKind {
    /// f32s, with each token aligned to 16 bytes.
    pub const F32: Self = Self(0);
    /// Any f32s.
    pub const F32_UNALIGNED: Self = Self(1);
    /// Q8_1 blocks.
    pub const Q8_1: Self = Self(2);
}

impl Problem {
    /// Where a token starts.
    pub fn token<T: Pod>(self, x: Global<u8>, token: u32) -> Global<T> {
        x.offset(token as usize * self.x_stride as usize).cast()
    }

    /// Writes an output, unless it lies in the part of a tile that hangs over the edge.
    #[track_caller]
    pub fn store(self, y: GlobalMut<f32>, token: u32, row: u32, value: f32) {
        if token < self.m && row < self.n {
            y.store(token as usize * self.y_stride as usize + row as usize, value);
        }
    }
}
