//! qgemm's benchmarks. `cargo bench -- --help` lists the options, and the manual gives the method.

mod attention;
mod case;
mod chart;
mod cublas;
mod ffi;
mod ladder;
mod limit;
mod llama_cpp;
mod marlin;
mod matmul;
mod model;
mod op_case;
mod ops;
mod report;
mod stream;
mod sweep;
mod torch;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use qgemm::{Device, DeviceSpec};
use qgemm_cli::output::Output;

use crate::cublas::Cublas;
use crate::llama_cpp::LlamaCpp;
use crate::marlin::Marlin;
use crate::report::Report;
use crate::torch::Torch;

/// Measures qgemm on a GPU, beside its peers and the card's limits.
#[derive(Parser)]
#[command(name = "cargo bench --")]
struct Options {
    /// What to measure [default: everything]
    suites: Vec<Suite>,

    /// Also save the results to this file, once all are measured
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,

    /// Draw the sweep's results in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,

    /// Measure nothing, and draw the chart from results that --csv saved
    #[arg(long, value_name = "FILE", requires = "chart", conflicts_with_all = ["suites", "csv"])]
    from_csv: Option<PathBuf>,

    /// Where llama.cpp's libraries and llama-bench are; `benches/peers/llama-cpp` builds them
    #[arg(long, value_name = "DIR")]
    llama_cpp: Option<PathBuf>,

    /// The original Marlin's library; `benches/peers/marlin` builds it
    #[arg(long, value_name = "FILE")]
    marlin: Option<PathBuf>,

    #[command(flatten, next_help_heading = "Options of the matmul suite")]
    matmul: matmul::Options,

    #[command(flatten, next_help_heading = "Options of the model suite")]
    model: model::Options,

    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    /// The bandwidth of a kernel that only reads
    Limit,
    /// Each format of weights
    Matmul,
    /// Each step of the 4-bit ladder with one token, and each rung of the f32 ladder at 4096³
    Ladder,
    /// One Q4_0 matrix at 1 to 512 tokens
    Sweep,
    /// A whole model, on a prompt of 512 tokens and generating 128
    Model,
    /// The elementwise ops, norms, softmax and RoPE, on a large batch and on one token
    Ops,
    /// Causal prefill, and decoding with a long cache
    Attention,
}

/// Those that are wanted, and were found.
#[derive(Default)]
struct Peers {
    llama_cpp: Option<LlamaCpp>,
    marlin: Option<Marlin>,
    cublas: Option<Cublas>,
}

fn main() -> Result<()> {
    // Cargo runs a benchmark in its crate's folder, but paths are typed where cargo was started.
    if let (Some(_), Some(typed_in)) =
        (std::env::var_os("CARGO_MANIFEST_DIR"), std::env::var_os("PWD"))
    {
        std::env::set_current_dir(typed_in)?;
    }
    let options = Options::parse();
    if let Some(path) = &options.model.save_model {
        return model::save_random(&options.model, path);
    }
    let inputs = [&options.from_csv, &options.marlin, &options.model.model, &options.model.backend];
    let inputs = Vec::from_iter(inputs.into_iter().flatten());
    let paths =
        Vec::from_iter([&options.csv, &options.chart].into_iter().filter_map(Option::as_deref));
    let mut outputs = Output::several(&paths, &inputs)?.into_iter();
    let csv = match &options.from_csv {
        Some(path) => std::fs::read_to_string(path)
            .with_context(|| format!("can't read {}", path.display()))?,
        None => measure(&options)?.csv()?,
    };
    // The results are saved first, since a chart can be drawn from them again.
    if let Some(output) = options.csv.and_then(|_| outputs.next()) {
        output.write(|out| out.write_all(csv.as_bytes()))?;
    }
    let Some(output) = outputs.next() else { return Ok(()) };
    let svg = chart::draw(&csv)?;
    output.write(|out| out.write_all(svg.as_bytes()))
}

fn measure(options: &Options) -> Result<Report> {
    let wanted = |suite| options.suites.is_empty() || options.suites.contains(&suite);
    ensure!(options.chart.is_none() || wanted(Suite::Sweep), "--chart needs the sweep suite");
    let spec = match DeviceSpec::from_env()? {
        DeviceSpec::Auto => DeviceSpec::Gpu(0),
        named => named,
    };
    let device = Device::open(spec)?;
    ensure!(device.info().gpu.is_some(), "benchmarks need a real GPU, but QGEMM_DEVICE is {spec}");
    eprintln!("measuring on {}", device.info());

    let mut peers = Peers::default();
    if wanted(Suite::Matmul) {
        peers.marlin = Marlin::load(&device, options.marlin.as_deref())?;
    }
    if wanted(Suite::Matmul) || wanted(Suite::Sweep) {
        peers.llama_cpp = LlamaCpp::load(&device, options.llama_cpp.as_deref())?;
    }
    if wanted(Suite::Matmul) || wanted(Suite::Ladder) {
        peers.cublas = Cublas::load(&device)?;
    }

    let mut report = Report::new(&device)?;
    if wanted(Suite::Limit) {
        limit::run(&device, &mut report)?;
    }
    if wanted(Suite::Matmul) {
        matmul::run(&device, &options.matmul, &peers, &mut report)?;
    }
    if wanted(Suite::Ladder) {
        ladder::run_4_bit(&device, &options.matmul.shapes, &mut report)?;
        ladder::run_f32(&device, peers.cublas.as_ref(), &mut report)?;
    }
    if wanted(Suite::Sweep) {
        sweep::run(&device, peers.llama_cpp.as_ref(), &mut report)?;
    }
    if wanted(Suite::Model) {
        model::run(&device, &options.model, options.llama_cpp.as_deref(), &mut report)?;
    }
    let wants_torch = wanted(Suite::Ops) || wanted(Suite::Attention);
    let mut torch = if wants_torch { Torch::start(&device)? } else { None };
    if wanted(Suite::Ops) {
        ops::run(&device, torch.as_mut(), &mut report)?;
    }
    if wanted(Suite::Attention) {
        attention::run(&device, torch.as_mut(), &mut report)?;
    }
    report.print_summary();
    Ok(report)
}
