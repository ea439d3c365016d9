//! Uploading a weight for a kernel that the caller names.

use super::matmul::MatmulKernel;
use crate::marlin::Matrix;
use crate::{Device, Result, Weight};

impl Device {
    /// [`upload_marlin`](Self::upload_marlin), in the order that `kernel` reads. Steps 1 to 5 of the ladder
    /// have one of their own, in which no other kernel runs.
    pub fn upload_marlin_for(&self, matrix: &Matrix, kernel: MatmulKernel) -> Result<Weight> {
        let is_tiled = !kernel.reads_plain_marlin();
        self.upload_marlin_in_layout(matrix, is_tiled)
    }
}
