//! Weights as kernels see them.

use std::marker::PhantomData;

use compat::DType;
use kernels::formats::fragments::{CHUNK, Encoding};
use kernels::formats::layout::Weights;
use simt::space::Output;
use simt::{LaunchConfig, View};

use super::ROWS;
use crate::device::Region;
use crate::tensor::Rows;

/// The order of a matrix's bytes, and what is known of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// ggml's, or for Marlin's format the plain one.
    Raw,
    /// For Marlin's format, the interleaved one.
    Tiled {
        /// Whether a quantized value may be outside the range of an f16.
        exceeds_f16: bool,
        /// Whether no op ever writes it, so that a kernel can read it while the one before still runs.
        is_constant: bool,
    },
}

impl Layout {
    /// That of weights which only the library has, and whose range it has seen to.
    pub const CONSTANT: Self = Self::Tiled { exceeds_f16: false, is_constant: true };

    /// That of two matrices taken as one, if they can be.
    pub fn joined(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Raw, Self::Raw) => Some(Self::Raw),
            (
                Self::Tiled { exceeds_f16, is_constant },
                Self::Tiled { exceeds_f16: other_exceeds, is_constant: other_is_constant },
            ) => Some(Self::Tiled {
                exceeds_f16: exceeds_f16 || other_exceeds,
                is_constant: is_constant && other_is_constant,
            }),
            _ => None,
        }
    }

    /// Whether tensor cores can take rows of `columns` as they are, rather than a repacked copy.
    pub fn suits_tensor_cores(self, columns: usize) -> bool {
        matches!(self, Self::Tiled { exceeds_f16: false, .. })
            && columns.is_multiple_of(CHUNK as usize)
    }
}

/// A matrix that is all in one layout.
#[derive(Clone)]
pub struct Resident {
    pub region: Region,
    pub encoding: Encoding,
    pub layout: Layout,
    pub rows: usize,
    /// With any padding.
    pub columns: usize,
    /// The bytes of a row, with any gap after it.
    pub stride: usize,
    /// What all weights are to be multiplied by.
    pub scale: f32,
    /// For each column, the activations' column that it meets, unless that is the same one.
    pub sources: Option<Region>,
}

impl Resident {
    pub fn ggml(Rows { region, dtype, count, columns, stride }: Rows, layout: Layout) -> Self {
        let encoding = Encoding::Ggml(dtype);
        Self { region, encoding, layout, rows: count, columns, stride, scale: 1.0, sources: None }
    }

    /// For a kernel that has been found to take this matrix, and that takes only ggml's types.
    pub fn dtype(&self) -> DType {
        match self.encoding {
            Encoding::Ggml(dtype) => dtype,
            Encoding::Marlin(_) => unreachable!("the op has checked the format"),
        }
    }

    pub fn is_tiled(&self) -> bool {
        self.layout != Layout::Raw
    }

    /// `count` rows from `first` on, where a row group starts.
    pub fn some_rows(&self, first: usize, count: usize) -> Self {
        assert!(first.is_multiple_of(ROWS));
        let start = first * self.stride;
        let region = self.region.part(start, self.region.len() - start);
        Self { region, rows: count, ..self.clone() }
    }

    /// As the parameter of a kernel whose `F` and `L` are its format and its layout.
    pub fn weights<F, L>(&self) -> Weights<F, L> {
        self.weights_at(self.region.global())
    }

    /// The same, for the kernel that writes them.
    pub fn weights_mut<F, L>(&self) -> Weights<F, L, Output> {
        self.weights_at(self.region.global_mut())
    }

    fn weights_at<F, L, S>(&self, start: View<u8, S>) -> Weights<F, L, S> {
        let (rows, columns, row_bytes) =
            (self.rows as u32, self.columns as u32, self.stride as u64);
        Weights { start, row_bytes, rows, columns, scale: self.scale, kind: PhantomData }
    }

    /// `config`, overlapping the kernel before unless that could be writing what the launch reads early.
    pub fn overlapping_if_safe(&self, config: LaunchConfig) -> LaunchConfig {
        match self.layout {
            Layout::Tiled { is_constant: false, .. } => config,
            _ => config.overlapping(),
        }
    }
}
