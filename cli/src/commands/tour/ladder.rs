//! The tour's third part: the seven steps to Marlin.

use std::fmt;

use anyhow::Result;
use qgemm::gguf::Gguf;
use qgemm::{Device, MatmulKernel};
use serde::Serialize;
use workload::Marlin128;

use super::comparison::{Comparison, GPU_SHAPE};
use crate::table::Align::{Left, Right};
use crate::table::Table;

const STEPS: [MatmulKernel; 7] = {
    use MatmulKernel::{Step1, Step2, Step3, Step4, Step5, Step6, Step7};
    [Step1, Step2, Step3, Step4, Step5, Step6, Step7]
};
/// The step that the others' speeds are compared with.
const BASELINE: usize = 1;

/// One token, through each step that the device has.
#[derive(Serialize)]
pub struct Ladder(pub Comparison);

impl Ladder {
    /// For a device that runs kernels.
    pub fn run(device: &Device, sample: &Gguf) -> Result<Self> {
        let matrix = if device.info().gpu.is_some() {
            Marlin128::real(GPU_SHAPE, 0)?
        } else {
            Marlin128::quantize(sample.tensor("f16")?)?
        };
        Comparison::measure(device, matrix.source()?, "Marlin", &STEPS, &[1]).map(Self)
    }
}

impl fmt::Display for Ladder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new([
            ("kernel", Left),
            ("adds", Left),
            ("NMSE", Right),
            ("result", Left),
            ("µs", Right),
            ("× step2", Right),
        ]);
        let microseconds = |step: usize| Some(self.0.results[step].speed?.microseconds);
        for (index, (step, result)) in STEPS.iter().zip(&self.0.results).enumerate() {
            let times = microseconds(index).zip(microseconds(BASELINE));
            let [time, ratio] = times.map_or_else(Default::default, |(ours, baseline)| {
                [format!("{ours:.1}"), format!("{:.1}", baseline / ours)]
            });
            let idea = step.summary().trim_start_matches("4-bit ladder: ");
            table.push([
                step,
                &idea,
                &format!("{:.1e}", result.score.nmse),
                &result.score.verdict(),
                &time,
                &ratio,
            ]);
        }
        writeln!(
            f,
            "Marlin's format has 4-bit weights with a scale for each 128, and takes f16 activations.\n\
             Each of these kernels adds one idea to the one before. With one token:\n\n\
             {table}\n\
             Their source is meant to be read in this order, from kernels-gpu/src/course/marlin on."
        )
    }
}
