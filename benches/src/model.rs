//! The `model` suite: a whole model reads a prompt and generates, as in `llama-bench`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use models::synthetic::{Shape, Synthetic};
use models::{Model, Session, Token};
use qgemm::gguf::Gguf;
use qgemm::launch::median_time;
use qgemm::reference::Accuracy;
use qgemm::{DType, Device};

use crate::llama_bench::{GENERATED, LlamaBench, PROMPT, Task};
use crate::llama_cpp;
use crate::report::{Measurement, Report};

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// A GPT-2 or Llama file [default: a temporary one with Llama-3-8B's shapes and random Q4_0 weights]
    #[arg(long, value_name = "FILE")]
    pub model: Option<PathBuf>,

    /// Also time llama.cpp on this ggml backend, such as target/release/libggml_qgemm.so
    #[arg(long, value_name = "FILE")]
    pub backend: Option<PathBuf>,

    /// Measure nothing, and save the random model
    #[arg(long, value_name = "FILE", conflicts_with_all = ["model", "suites"])]
    pub save_model: Option<PathBuf>,

    /// The random model's layers
    #[arg(long, value_name = "N", default_value = "32", conflicts_with = "model")]
    layers: NonZeroUsize,
}

/// So many `tokens` into an empty cache, `at_once` at a time. After each call the host has one row of logits.
struct Case {
    task: Task,
    tokens: usize,
    at_once: usize,
}

const CASES: [Case; 2] = [
    Case { task: Task::PP512, tokens: PROMPT, at_once: PROMPT },
    Case { task: Task::TG128, tokens: GENERATED, at_once: 1 },
];

/// Llama-3-8B's shapes, in the types that `llama-quantize` gives them for Q4_0.
pub fn save_random(options: &Options, path: &Path) -> Result<()> {
    let shape = Shape {
        layers: options.layers.get(),
        context: 8192,
        width: 4096,
        hidden: 14336,
        heads: 32,
        kv_heads: 8,
        vocab_size: 128_256,
        dtype: DType::Q4_0,
    };
    let mut model = Synthetic::llama(shape)?;
    model.set_matrix("output.weight", DType::Q6_K, [shape.vocab_size, shape.width])?;
    model.save(path).with_context(|| format!("can't write {}", path.display()))
}

pub fn run(
    device: &Device,
    options: &Options,
    peer: Option<&Path>,
    report: &mut Report,
) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = options.model.clone().unwrap_or_else(|| folder.path().join("random.gguf"));
    if options.model.is_none() {
        save_random(options, &path)?;
    }
    let (file, peer) = (Gguf::open(&path)?, llama_cpp::folder(peer));
    for case in &CASES {
        let (bytes, flops) = case.task.work_per_token(&file);
        let mut add = |implementation, time: Duration| {
            let (series, case) = (case.task.name(), case.task.name());
            report.add(Measurement {
                suite: "model",
                series,
                case,
                implementation,
                time,
                bytes,
                flops,
            })
        };
        // Loaded for each case, so that the peer has the card's memory to itself.
        let model = Model::load(device, &file).with_context(|| path.display().to_string())?;
        add("qgemm", case.time(model)? / case.tokens as u32)?;
        if let Some(folder) = peer {
            let programs = LlamaBench::new(device, folder, options.backend.as_deref())?;
            for &implementation in programs.implementations() {
                add(implementation, programs.time(implementation, &path, case.task)?)?;
            }
        }
    }
    Ok(())
}

impl Case {
    /// By the host's clock, on tokens that are given rather than sampled.
    fn time(&self, model: Model) -> Result<Duration> {
        /// Rounding adds up over the layers, but logits that are simply wrong give about 2.
        const MOST_NMSE: f64 = 0.05;
        let scattered = |index: usize| ((index + 1) * 7919 % model.vocab_size()) as Token;
        let tokens: Vec<_> = (0..self.tokens).map(scattered).collect();
        let mut session = Session::new(&model, self.tokens)?;
        let mut feed = |at_once| {
            session.truncate(0);
            let (before, last) = tokens.split_at(tokens.len() - at_once);
            before.chunks(at_once).try_for_each(|batch| session.advance(batch).map(drop))?;
            session.feed(last)
        };
        let mut logits = Vec::new();
        let time = median_time(|| {
            let started = Instant::now();
            logits = feed(self.at_once)?;
            anyhow::Ok(started.elapsed())
        })?;

        // Prefill and decoding run different kernels, so each checks the other.
        let other_way = feed(if self.at_once == 1 { self.tokens } else { 1 })?;
        let nmse = Accuracy::of(&logits, &other_way)?.nmse;
        ensure!(
            nmse < MOST_NMSE,
            "{}: prefill and decoding differ, with an NMSE of {nmse:.2e}",
            self.task.name()
        );
        Ok(time)
    }
}
