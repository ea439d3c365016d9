//! One matrix through several kernels, each with its error and, on a GPU, its speed.

use anyhow::Result;
use qgemm::{Device, MatmulKernel, Weight};
use serde::Serialize;
use workload::Source;

use crate::measure::{Score, Speed, Stopwatch, Trial};

/// A matrix of attention in an 8B Llama.
pub const GPU_SHAPE: [usize; 2] = [4096, 4096];

/// The results, batch size after batch size.
#[derive(Serialize)]
pub struct Comparison {
    r#type: &'static str,
    pub shape: [usize; 2],
    pub results: Vec<KernelResult>,
}

/// What one kernel did with one batch size.
#[derive(Serialize)]
pub struct KernelResult {
    pub kernel: &'static str,
    pub batch: usize,
    #[serde(flatten)]
    pub score: Score,
    pub speed: Option<Speed>,
}

impl Comparison {
    /// Runs those of `kernels` that the device's tier has.
    pub fn measure(
        device: &Device,
        matrix: Source<'_>,
        r#type: &'static str,
        kernels: &[MatmulKernel],
        batches: &[usize],
    ) -> Result<Self> {
        let mut trials: Vec<_> =
            batches.iter().map(|&batch| (batch, Trial::new(matrix, batch))).collect();
        let (mut uploaded, mut results) = (None::<(Weight, Option<Stopwatch<'_>>)>, Vec::new());
        for &kernel in kernels.iter().filter(|kernel| Some(kernel.tier()) <= device.info().tier) {
            // Kernels that read the same layout share their copies.
            let usable =
                uploaded.take().filter(|(w, _)| device.matmul_kernels(w).contains(&kernel));
            let (w, stopwatch) = uploaded.insert(match usable {
                Some(usable) => usable,
                None => (
                    matrix.upload(device, Some(kernel))?,
                    Stopwatch::new(device, matrix, Some(kernel))?,
                ),
            });
            for (batch, trial) in &mut trials {
                let score = trial.score(device, w, Some(kernel))?;
                let speed = stopwatch.as_ref().map(|watch| watch.speed(*batch, Some(kernel)));
                results.push(KernelResult {
                    kernel: kernel.name(),
                    batch: *batch,
                    score,
                    speed: speed.transpose()?,
                });
            }
        }
        results.sort_by_key(|result| result.batch);
        Ok(Self { r#type, shape: matrix.shape(), results })
    }

    /// Whether every result is within the limits.
    pub fn passed(&self) -> bool {
        self.results.iter().all(|result| result.score.passed)
    }
}
