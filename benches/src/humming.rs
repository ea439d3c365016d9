//! Humming, the fastest other matmul with 4-bit weights that we know of. It runs in PyTorch's process.

use anyhow::Result;
use qgemm::marlin::Matrix;
use qgemm::{DType, f16, reference};
use workload::Precision;

use crate::case::{Case, Outcome};
use crate::op_case::Input;
use crate::torch::Torch;

const GROUP: usize = 128;
const CODES_IN_A_WORD: usize = 8;

/// A symmetric matrix with groups of 128, as Humming loads it.
pub struct Weights {
    words: Input,
    scales: Input,
}

impl Weights {
    pub fn of(matrix: &Matrix) -> Self {
        let (rows, columns) = (matrix.rows(), matrix.columns());
        let at = |index: usize| matrix.get(index / columns, index % columns).expect("it is inside");
        let codes = (0..rows * columns).step_by(2).map(|index| at(index).0 | at(index + 1).0 << 4);
        let scales = (0..rows * columns)
            .step_by(GROUP)
            .flat_map(|index| f16::from_f32(at(index).1.scale).to_le_bytes());
        Self {
            words: Input {
                dtype: DType::I32,
                shape: vec![rows, columns / CODES_IN_A_WORD],
                bytes: codes.collect(),
            },
            scales: Input {
                dtype: DType::F16,
                shape: vec![rows, columns / GROUP],
                bytes: scales.collect(),
            },
        }
    }

    pub fn time_matmul(&self, torch: &mut Torch, case: &Case<'_>) -> Result<Outcome> {
        let [m, n, k] = case.shape();
        let x = Input {
            dtype: DType::F16,
            shape: vec![m, k],
            bytes: reference::narrow(DType::F16, &case.x)?,
        };
        let inputs = [&x, &self.words, &self.scales];
        let (time, y) = torch.time("humming", &inputs, case.rotation, m * n * size_of::<f16>())?;
        Ok((time, reference::dequantize(DType::F16, &y)?, Precision::F16))
    }
}
