//! qgemm's benchmarks. `cargo bench -- --help` lists the options, and the manual gives the method.

mod accuracy;
mod attention;
mod basket;
mod case;
mod chart;
mod cublas;
mod experts;
mod ffi;
mod humming;
mod ladder;
mod libllama;
mod limit;
mod llama_bench;
mod llama_cpp;
mod marlin;
mod matmul;
mod model;
mod op_case;
mod ops;
mod report;
mod rungs;
mod stream;
mod sweep;
mod torch;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use qgemm::{Device, DeviceSpec, WeightFormat};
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
    /// What to measure [default: everything but the basket]
    suites: Vec<Suite>,

    /// Also save the results to this file, once all are measured
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,

    /// Draw the sweep's results in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,

    /// Measure nothing, and draw the chart from results that --csv saved
    #[arg(long, value_name = "FILE", requires = "chart", conflicts_with_all = ["suites", "csv", "models"])]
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

    #[command(flatten, next_help_heading = "Options of the basket suite")]
    basket: basket::Options,

    #[command(flatten, next_help_heading = "Options of the accuracy suite")]
    accuracy: accuracy::Options,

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
    /// The products of three mixtures of experts
    Experts,
    /// Each step of the 4-bit ladder with one token, and each rung of the f32 ladder at 4096³
    Ladder,
    /// The other ladders of the course, from a copy to attention
    Rungs,
    /// One Q4_0 matrix at 1 to 512 tokens
    Sweep,
    /// A whole model, on a prompt of 512 tokens and generating 128
    Model,
    /// llama.cpp on eleven kinds of model, with long contexts and as a server. It writes up to 21 GB at a time
    Basket,
    /// The elementwise ops, norms, softmax and RoPE, on a large batch and on one token
    Ops,
    /// Causal prefill, and decoding with a long cache
    Attention,
    /// The predictions of the models that --gguf names, against the cpu device's. It runs on any device
    Accuracy,
}

impl Options {
    fn wants(&self, suite: Suite) -> bool {
        self.suites.is_empty() && suite != Suite::Basket || self.suites.contains(&suite)
    }

    /// Whether any suite is wanted that measures time.
    fn wants_times(&self) -> bool {
        self.suites.is_empty() || self.suites.iter().any(|&suite| suite != Suite::Accuracy)
    }

    /// Fails if a suite lacks its input, or a file would have no results.
    fn check(&self) -> Result<()> {
        let has_models = !self.accuracy.models.is_empty();
        ensure!(self.chart.is_none() || self.wants(Suite::Sweep), "--chart needs the sweep suite");
        ensure!(
            self.csv.is_none() || self.wants_times(),
            "--csv holds only times; save the accuracy suite with --accuracy-csv"
        );
        ensure!(!has_models || self.wants(Suite::Accuracy), "--gguf needs the accuracy suite");
        ensure!(
            has_models || !self.suites.contains(&Suite::Accuracy),
            "the accuracy suite needs a model; name one with --gguf"
        );
        Ok(())
    }
}

/// Those that are wanted, and were found.
#[derive(Default)]
struct Peers {
    llama_cpp: Option<LlamaCpp>,
    marlin: Option<Marlin>,
    cublas: Option<Cublas>,
    torch: Option<Torch>,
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
    if let Some(folder) = &options.basket.save_basket {
        return basket::save(&options.basket, options.llama_cpp.as_deref(), folder);
    }
    options.check()?;
    let (model, accuracy) = (&options.model, &options.accuracy);
    let inputs = [&options.from_csv, &options.marlin, &model.model, &model.backend, &accuracy.text];
    let inputs = Vec::from_iter(inputs.into_iter().flatten().chain(&accuracy.models));
    let paths = [&options.csv, &accuracy.accuracy_csv, &options.chart];
    let named = Vec::from_iter(paths.into_iter().filter_map(Option::as_deref));
    let mut outputs = Output::several(&named, &inputs)?.into_iter();
    let [for_times, for_accuracy, for_chart] =
        paths.map(|path| path.as_ref().and_then(|_| outputs.next()));

    if let Some(path) = &options.from_csv {
        let csv = std::fs::read_to_string(path)
            .with_context(|| format!("can't read {}", path.display()))?;
        return save(for_chart, &chart::draw(&csv)?);
    }
    let device = open_device(&options)?;
    if options.wants_times() {
        let csv = measure_times(&device, &options)?.csv()?;
        // The results are saved first, since a chart can be drawn from them again.
        save(for_times, &csv)?;
        if for_chart.is_some() {
            save(for_chart, &chart::draw(&csv)?)?;
        }
    }
    if !accuracy.models.is_empty() {
        save(for_accuracy, &accuracy::run(&device, accuracy, options.llama_cpp.as_deref())?)?;
    }
    Ok(())
}

fn save(output: Option<Output>, text: &str) -> Result<()> {
    output.map_or(Ok(()), |output| output.write(|out| out.write_all(text.as_bytes())))
}

fn open_device(options: &Options) -> Result<Device> {
    let spec = match DeviceSpec::from_env()? {
        DeviceSpec::Auto => DeviceSpec::Gpu(0),
        named => named,
    };
    let device = Device::open(spec)?;
    let is_usable = device.info().gpu.is_some() || !options.wants_times();
    ensure!(is_usable, "benchmarks need a real GPU, but QGEMM_DEVICE is {spec}");
    eprintln!("measuring on {}", device.info());
    Ok(device)
}

fn measure_times(device: &Device, options: &Options) -> Result<Report> {
    let wanted = |suite| options.wants(suite);
    let mut peers = Peers::default();
    if wanted(Suite::Matmul) {
        peers.marlin = Marlin::load(device, options.marlin.as_deref())?;
    }
    if wanted(Suite::Matmul) || wanted(Suite::Experts) || wanted(Suite::Sweep) {
        peers.llama_cpp = LlamaCpp::load(device, options.llama_cpp.as_deref())?;
    }
    if wanted(Suite::Matmul) || wanted(Suite::Ladder) {
        peers.cublas = Cublas::load(device)?;
    }
    let wants_humming =
        wanted(Suite::Matmul) && options.matmul.formats().contains(&WeightFormat::Marlin);
    if wants_humming || wanted(Suite::Ops) || wanted(Suite::Attention) {
        peers.torch = Torch::start(device)?;
    }
    if wants_humming && peers.torch.as_ref().is_some_and(|torch| !torch.has_humming) {
        eprintln!("Humming is left out: `pip install humming-kernels` gets it");
    }

    let mut report = Report::new(device)?;
    if wanted(Suite::Limit) {
        limit::run(device, &mut report)?;
    }
    if wanted(Suite::Matmul) {
        matmul::run(device, &options.matmul, &mut peers, &mut report)?;
    }
    if wanted(Suite::Experts) {
        experts::run(device, peers.llama_cpp.as_ref(), &mut report)?;
    }
    if wanted(Suite::Ladder) {
        ladder::run_4_bit(device, &options.matmul.shapes, &mut report)?;
        ladder::run_f32(device, peers.cublas.as_ref(), &mut report)?;
    }
    if wanted(Suite::Rungs) {
        rungs::run(device.as_ref(), &mut report)?;
    }
    if wanted(Suite::Sweep) {
        sweep::run(device, peers.llama_cpp.as_ref(), &mut report)?;
    }
    if wanted(Suite::Model) {
        model::run(device, &options.model, options.llama_cpp.as_deref(), &mut report)?;
    }
    if wanted(Suite::Basket) {
        let programs = [&options.llama_cpp, &options.model.backend].map(Option::as_deref);
        basket::run(device, &options.basket, programs, &mut report)?;
    }
    if wanted(Suite::Ops) {
        ops::run(device, peers.torch.as_mut(), &mut report)?;
    }
    if wanted(Suite::Attention) {
        attention::run(device, peers.torch.as_mut(), &mut report)?;
    }
    report.print_summary();
    Ok(report)
}
