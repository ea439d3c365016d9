//! Whether a product of Gaussian activations is right.

use compat::gguf::TensorView;
use qgemm::Result;
use qgemm::reference::{self, Accuracy};
use rayon::prelude::*;

/// The largest NMSE that a matmul may have.
pub const MATMUL_NMSE: f64 = 1e-4;

/// The largest error of one output, over the norm of its row of weights, which is the output's
/// typical size. Rounding the activations to 8 bits gives a standard deviation of about 0.0055, and
/// up to 0.01 where one weight dominates its row.
pub const MATMUL_MAX_ERROR: f64 = 0.06;

/// How far a product is from the reference's. A NaN on either side makes both fields NaN.
#[derive(Clone, Copy, Debug)]
pub struct MatmulError {
    /// See [`MATMUL_NMSE`].
    pub nmse: f64,
    /// See [`MATMUL_MAX_ERROR`]. An average hides one wrong corner, and this doesn't.
    pub relative_max_error: f64,
}

impl MatmulError {
    /// Whether it is within both limits.
    pub fn passes(self) -> bool {
        self.nmse < MATMUL_NMSE && self.relative_max_error < MATMUL_MAX_ERROR
    }
}

/// Judges products with one matrix.
pub struct Judge {
    row_norms: Vec<f64>,
}

impl Judge {
    /// `w` must be a matrix that isn't empty.
    pub fn new(w: TensorView<'_>) -> Result<Self> {
        let norm = |row: &[u8]| {
            let squares =
                reference::dequantize(w.dtype(), row)?.into_iter().map(|w| f64::from(w).powi(2));
            Ok(squares.sum::<f64>().sqrt())
        };
        let bytes = w.read()?;
        let rows = bytes.par_chunks(bytes.len() / w.shape()[0]);
        Ok(Self { row_norms: rows.map(norm).collect::<Result<_>>()? })
    }

    /// Compares the outputs of any number of tokens.
    pub fn error(&self, actual: &[f32], expected: &[f32]) -> Result<MatmulError> {
        let nmse = Accuracy::of(actual, expected)?.nmse;
        let errors = actual
            .iter()
            .zip(expected)
            .map(|(&actual, &expected)| f64::from(actual - expected).abs());
        // A row of zeros gives 0 ÷ 0 if it is right, which `max` passes over.
        let largest = errors
            .zip(self.row_norms.iter().cycle())
            .map(|(error, norm)| error / norm)
            .fold(0.0, f64::max);
        Ok(MatmulError { nmse, relative_max_error: if nmse.is_nan() { nmse } else { largest } })
    }
}
