//! The tour's second part: each kernel that takes Q4_0, with its error and, on a GPU, its speed.

use std::fmt;

use anyhow::Result;
use qgemm::gguf::{Gguf, TensorView};
use qgemm::{DType, Device, MatmulKernel};
use serde::Serialize;
use workload::{Precision, real_weights};

use super::comparison::{Comparison, GPU_SHAPE, KernelResult};
use crate::measure::Speed;
use crate::table::Align::{Left, Right};
use crate::table::Table;
use crate::text::counted;

const TYPE: DType = DType::Q4_0;

/// Generating text, and reading a prompt.
const GPU_BATCHES: [usize; 2] = [1, 512];
const SIM_BATCHES: [usize; 2] = [1, 16];

/// One matrix, through each kernel at each batch size.
#[derive(Serialize)]
pub struct Kernels(pub Comparison);

fn kernels() -> impl Iterator<Item = MatmulKernel> {
    MatmulKernel::ALL.iter().copied().filter(|kernel| kernel.supports(TYPE))
}

impl Kernels {
    /// For a device that runs kernels.
    pub fn run(device: &Device, sample: &Gguf) -> Result<Self> {
        let measure = |matrix: TensorView<'_>, batches: [usize; 2]| {
            Comparison::measure(
                device,
                matrix.into(),
                TYPE.name(),
                &kernels().collect::<Vec<_>>(),
                &batches,
            )
            .map(Self)
        };
        if device.info().gpu.is_none() {
            return measure(sample.tensor("q4_0")?, SIM_BATCHES);
        }
        let blocks = real_weights(TYPE, GPU_SHAPE, 0)?;
        measure(TensorView::new("w", TYPE, &GPU_SHAPE, &blocks)?, GPU_BATCHES)
    }

    fn results_table(&self) -> Table<7> {
        let mut table = Table::new([
            ("batch", Left),
            ("kernel", Left),
            ("NMSE", Right),
            ("result", Left),
            ("µs", Right),
            ("GB/s", Right),
            ("TOP/s", Right),
        ]);
        for results in self.0.results.chunk_by(|a, b| a.batch == b.batch) {
            let mut label = Some(counted(results[0].batch, "token", "tokens"));
            for KernelResult { kernel, score, speed, .. } in results {
                let [microseconds, gb_per_s, top_per_s] = Speed::cells(*speed);
                table.push([
                    &label.take().unwrap_or_default(),
                    kernel,
                    &format!("{:.1e}", score.nmse),
                    &score.verdict(),
                    &microseconds,
                    &gb_per_s,
                    &top_per_s,
                ]);
            }
        }
        table
    }
}

fn ideas_table() -> Table<2> {
    let mut table = Table::new([("kernel", Left), ("idea", Left)]);
    kernels().for_each(|kernel| table.push([&kernel, &kernel.summary()]));
    table
}

impl fmt::Display for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (matrix, speed) = if self.0.results.iter().any(|result| result.speed.is_some()) {
            (
                "The sample's blocks, repeated to fill a large model's",
                "One token is as fast as memory can deliver the weights (GB/s); a large batch, as\n\
                 fast as the GPU can multiply and add (TOP/s).",
            )
        } else {
            (
                "On the simulator, with the sample's own",
                "These are the kernels that a GPU runs, with every memory access checked. The\n\
                 simulator's time says nothing about their speed: for that, run this on a GPU.",
            )
        };
        let [rows, columns] = self.0.shape;
        writeln!(
            f,
            "A model spends most of its time on y = x · wᵀ. These kernels compute it straight from\n\
             {TYPE} blocks, without ever storing w as floats:\n\n\
             {}\n\
             {matrix} {rows} × {columns} matrix:\n\n\
             {}\n\
             NMSE is the normalized mean squared error against an f64 reference. It comes from\n\
             rounding x. The library chooses only kernels that keep 16 bits of it, whose limit is {:e}.\n\
             The first three keep 8, as llama.cpp does, and have {:e}.\n\n\
             {speed}",
            ideas_table(),
            self.results_table(),
            Precision::NMSE,
            Precision::NMSE_OF_BYTES,
        )
    }
}
