//! qgemm's benchmarks. `cargo bench -- --help` lists the options, and the manual gives the method.

mod limit;
mod llama_cpp;
mod matmul;
mod report;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use qgemm::{Device, DeviceSpec};

use crate::report::Report;

/// Measures qgemm on a GPU, beside its peers and the card's limits.
#[derive(Parser)]
#[command(name = "cargo bench --")]
struct Options {
    /// What to measure [default: everything]
    suites: Vec<Suite>,

    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,

    #[command(flatten)]
    matmul: matmul::Options,

    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    /// The bandwidth of a kernel that only reads
    Limit,
    /// Quantized matmul, f32 in and f32 out
    Matmul,
}

fn main() -> Result<()> {
    // Cargo runs a benchmark in its crate's folder, but paths are typed where cargo was started.
    if let (Some(_), Some(typed_in)) =
        (std::env::var_os("CARGO_MANIFEST_DIR"), std::env::var_os("PWD"))
    {
        std::env::set_current_dir(typed_in)?;
    }
    let options = Options::parse();
    let spec = match DeviceSpec::from_env()? {
        DeviceSpec::Auto => DeviceSpec::Gpu(0),
        named => named,
    };
    let device = Device::open(spec)?;
    ensure!(device.info().gpu.is_some(), "benchmarks need a real GPU, but QGEMM_DEVICE is {spec}");
    eprintln!("measuring on {}", device.info());

    let mut report = Report::new(&device, options.csv.as_deref())?;
    let wanted = |suite| options.suites.is_empty() || options.suites.contains(&suite);
    if wanted(Suite::Limit) {
        limit::run(&device, &mut report)?;
    }
    if wanted(Suite::Matmul) {
        matmul::run(&device, &options.matmul, &mut report)?;
    }
    report.print_summary();
    Ok(())
}
