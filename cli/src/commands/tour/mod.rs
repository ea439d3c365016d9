//! `qgemm` by itself: real weights, what quantizing does to them, and the kernels that multiply them.

mod comparison;
mod formats;
mod kernels;
mod ladder;

use std::fmt;

use anyhow::{Result, ensure};
use qgemm::gguf;
use serde::Serialize;

use self::formats::Formats;
use self::kernels::Kernels;
use self::ladder::Ladder;
use crate::console::Console;
use crate::device::DeviceChoice;

const CREDIT: &str = "SmolLM2-135M-Instruct (by Hugging Face, Apache-2.0)";

const NEXT_STEPS: &str = "\
qgemm devices                                where this machine can compute
qgemm kernels                                every kernel, and the types it takes
qgemm check MODEL.gguf                       this test, on each matrix of your own model
qgemm quantize W.npy --type q4_0 -o W.gguf   quantize your own weights
qgemm --help                                 everything else";

/// Prints the tour, and then fails if any of its results is wrong.
pub fn run(device: DeviceChoice, console: Console) -> Result<()> {
    let (device, sample) = (device.open()?, gguf::sample());
    let quantization = Formats::compare(&device, &sample)?;
    let has_kernels = device.info().tier.is_some();
    let matmul = has_kernels.then(|| Kernels::run(&device, &sample)).transpose()?;
    let ladder = has_kernels.then(|| Ladder::run(&device, &sample)).transpose()?;
    let passed = quantization.passed()
        && matmul.iter().all(|matmul| matmul.0.passed())
        && ladder.iter().all(|ladder| ladder.0.passed());
    let device = device.info().spec.to_string();
    console.print(&Report { device, weights: CREDIT, quantization, matmul, ladder, passed })?;
    ensure!(passed, "some results of the tour are wrong");
    Ok(())
}

#[derive(Serialize)]
struct Report {
    device: String,
    weights: &'static str,
    quantization: Formats,
    /// These two are `None` on the device that runs no kernels.
    matmul: Option<Kernels>,
    ladder: Option<Ladder>,
    passed: bool,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "qgemm: the GPU kernels of LLM inference, written in Rust")?;
        section(f, "1. Real weights, in fewer bytes", &self.quantization)?;
        let no_kernels = "No kernels run on cpu: it is the reference that they are checked against.\n\
                          To see them without a GPU, run `qgemm --device sim`.";
        let kernels = self.matmul.as_ref().map_or(no_kernels.to_owned(), Kernels::to_string);
        section(f, "2. Multiplying with them", &kernels)?;
        self.ladder.iter().try_for_each(|ladder| section(f, "3. Seven steps to Marlin", ladder))?;
        section(f, "What to try next", &NEXT_STEPS)
    }
}

fn section(f: &mut fmt::Formatter<'_>, title: &str, body: &dyn fmt::Display) -> fmt::Result {
    writeln!(f, "\n{title}\n")?;
    body.to_string().lines().try_for_each(|line| writeln!(f, "{}", format!("   {line}").trim_end()))
}
