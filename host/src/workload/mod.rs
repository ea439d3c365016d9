//! Inputs and measurements that the `qgemm` program, the tests and the benchmarks share.
//!
//! This is no part of the library's stable interface.

mod inputs;
mod timing;

pub use inputs::{gaussian, real_weights};
pub use timing::{Rotation, median_time};

use crate::reference::Accuracy;

/// The largest NMSE that a matmul may have on Gaussian activations.
pub const MATMUL_NMSE: f64 = 1e-4;

/// The largest error of one output, over the outputs' root mean square.
///
/// Quantizing the activations gives each output an error of about 0.006 of its own row's typical
/// size. This leaves room for six such deviations, in a row that is four times the average.
pub const MATMUL_MAX_ERROR: f64 = 0.15;

/// Whether a matmul's result is within both limits.
pub fn matmul_passes(accuracy: Accuracy) -> bool {
    accuracy.nmse < MATMUL_NMSE && accuracy.relative_max_error < MATMUL_MAX_ERROR
}
