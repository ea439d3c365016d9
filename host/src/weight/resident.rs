//! Weights as kernels see them.

use compat::DType;
use kernels::formats::fragments::Encoding;

use crate::device::Region;
use crate::tensor::Rows;

/// A matrix that is all in one layout.
#[derive(Clone)]
pub struct Resident {
    pub region: Region,
    pub encoding: Encoding,
    /// For Marlin's format, whether it is interleaved.
    pub is_tiled: bool,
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
    pub fn ggml(Rows { region, dtype, count, columns, stride }: Rows, is_tiled: bool) -> Self {
        let encoding = Encoding::Ggml(dtype);
        Self { region, encoding, is_tiled, rows: count, columns, stride, scale: 1.0, sources: None }
    }

    /// For a kernel that has been found to take this matrix, and that takes only ggml's types.
    pub fn dtype(&self) -> DType {
        match self.encoding {
            Encoding::Ggml(dtype) => dtype,
            Encoding::Marlin(_) => unreachable!("the op has checked the format"),
        }
    }
}
