//! Judging a matmul against the reference, with enough activations that chance doesn't decide.

use anyhow::Result;

use qgemm::{Device, MatmulKernel, Weight};
use serde::Serialize;
use workload::{Judge, Precision, Source, Verdict, upload_as};

use crate::compute;

/// The error of a matmul, and the verdict on it.
#[derive(Clone, Copy, Serialize)]
pub struct Score {
    pub nmse: f64,
    pub nmse_limit: f64,
    pub relative_max_error: f64,
    pub passed: bool,
}

impl Score {
    /// The verdict as a word for a table.
    pub fn verdict(self) -> &'static str {
        if self.passed { "ok" } else { "WRONG" }
    }
}

/// Products of one matrix at one batch size. Kernels that take the same trial share its reference
/// results, which are the slow part beside a GPU.
pub struct Trial<'a> {
    w: Source<'a>,
    tokens: usize,
    /// The reference's outputs for the batches that have been drawn so far, back to back.
    expected: Vec<f32>,
}

impl<'a> Trial<'a> {
    /// `w` must be a matrix that isn't empty, and `tokens` at least 1.
    pub fn new(w: Source<'a>, tokens: usize) -> Self {
        Self { w, tokens, expected: Vec::new() }
    }

    /// Multiplies batch after batch with `w`, the device's copy of the matrix, until the verdict
    /// is clear. The score is over all of them: a later batch never replaces a bad one.
    pub fn score(
        &mut self,
        device: &Device,
        w: &Weight,
        kernel: Option<MatmulKernel>,
    ) -> Result<Score> {
        let (x_shape, judge) = ([self.tokens, w.columns()], Judge::new(self.w.view)?);
        let precision = Precision::of(kernel, [self.w.float_type(); 2], self.tokens, w);
        let (mut all_x, mut actual, mut tokens_drawn) = (Vec::new(), Vec::new(), 0);
        loop {
            let x = self.w.activations(self.tokens, tokens_drawn as u64)?;
            tokens_drawn += self.tokens;
            actual.extend(compute::matmul(
                &upload_as(device, self.w.float_type(), &x, &x_shape)?,
                w,
                kernel,
            )?);
            if self.expected.len() < actual.len() {
                self.expected.extend(self.w.multiply(&x)?);
            }
            all_x.extend(x);

            let verdict =
                judge.verdict(&all_x, &actual, &self.expected[..actual.len()], precision)?;
            if tokens_drawn >= tokens_needed(verdict, w.rows()) {
                let Verdict { nmse, nmse_limit, relative_max_error, .. } = verdict;
                return Ok(Score {
                    nmse,
                    nmse_limit,
                    relative_max_error,
                    passed: verdict.passes(),
                });
            }
        }
    }
}

/// How many tokens it takes to believe `verdict`, for a matrix of `rows` rows.
///
/// An NMSE is a ratio of two sums of squares, and is as noisy as they have few independent terms.
/// Rows that are nearly parallel, as in many embeddings, give only one such term for each token.
fn tokens_needed(verdict: Verdict, rows: usize) -> usize {
    const OUTPUTS_FOR_A_PASS: usize = 256;
    /// A row that is all wrong still lands near the right output for about one token in eight.
    const TOKENS_FOR_A_PASS: usize = 4;
    /// A right kernel's NMSE is under a third of the limit. With this many terms in each sum, the
    /// limit is more than six standard deviations away.
    const TOKENS_FOR_A_NEAR_MISS: usize = 128;
    const TOKENS_FOR_A_WIDE_MISS: usize = 8;
    if verdict.passes() {
        OUTPUTS_FOR_A_PASS.div_ceil(rows).max(TOKENS_FOR_A_PASS)
    } else if verdict.nmse < 100.0 * verdict.nmse_limit {
        TOKENS_FOR_A_NEAR_MISS
    } else {
        TOKENS_FOR_A_WIDE_MISS
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::cast_slice;
    use qgemm::gguf::TensorView;
    use qgemm::{DType, DeviceSpec};

    use super::*;

    const SHAPE: [usize; 2] = [512, 32];

    /// The score of a device whose copy of a matrix has been through `damage`.
    fn score_after(damage: impl FnOnce(&mut [f32])) -> Score {
        let device = Device::open(DeviceSpec::Cpu).unwrap();
        let right = workload::gaussian(SHAPE[0] * SHAPE[1], u64::MAX).unwrap();
        let mut damaged = right.clone();
        damage(&mut damaged);
        let w = Weight::raw(device.upload(&damaged, &SHAPE).unwrap()).unwrap();
        let right = TensorView::new("w", DType::F32, &SHAPE, cast_slice(&right)).unwrap();
        Trial::new(right.into(), 1).score(&device, &w, None).unwrap()
    }

    #[test]
    fn more_batches_do_not_excuse_a_wrong_product() {
        assert!(score_after(|_| ()).passed);
        assert!(!score_after(|w| w.iter_mut().for_each(|value| *value *= 1.0011)).passed);
        assert!(!score_after(|w| w[..SHAPE[1]].fill(0.0)).passed);
        assert!(!score_after(|w| w[0] = f32::NAN).passed);
    }
}
