//! `qgemm perplexity`: how well a model predicts a text.

use std::path::PathBuf;
use std::{fmt, fs};

use anyhow::{Context, Result};
use models::Perplexity;
use serde::Serialize;

use crate::console::{Console, progress_bar};
use crate::device::DeviceChoice;
use crate::model_file::ModelFile;

/// The arguments of `qgemm perplexity`.
#[derive(clap::Args)]
pub struct Args {
    /// The model, or any shard of a split one
    #[arg(value_name = "MODEL.gguf")]
    model: PathBuf,

    /// A file of UTF-8 text that fills the context at least twice
    #[arg(short, long, value_name = "TEXT")]
    file: PathBuf,

    /// The tokens in each chunk of the text, whose second half is scored
    #[arg(long, value_name = "N", default_value_t = 512)]
    ctx: usize,
}

/// Scores each whole chunk of the text.
pub fn run(args: &Args, device: DeviceChoice, console: Console) -> Result<()> {
    let (file, in_text) = (ModelFile::open(&args.model)?, || args.file.display().to_string());
    let text = fs::read_to_string(&args.file).with_context(in_text)?;
    let chunks = Perplexity::new(&file.tokenizer, &text, args.ctx).with_context(in_text)?;

    let device = device.open_for_model()?;
    let mut session = file.start(&device, |_| args.ctx)?;
    let progress = progress_bar(chunks.chunks());
    let estimate = chunks.measure(
        |tokens, scored| {
            session.truncate(0);
            session.feed_for(tokens, scored)
        },
        |so_far| {
            progress.set_message(format!("{:.4} so far", so_far.value()));
            progress.inc(1);
        },
    );
    drop(progress);
    let estimate = estimate.with_context(|| args.model.display().to_string())?;
    console.print(&Report {
        device: device.info().spec.to_string(),
        perplexity: estimate.value(),
        uncertainty: estimate.uncertainty(),
        context: args.ctx,
        chunks: chunks.chunks(),
        scored_tokens: estimate.tokens(),
    })
}

#[derive(Serialize)]
struct Report {
    device: String,
    perplexity: f64,
    uncertainty: f64,
    context: usize,
    chunks: usize,
    scored_tokens: usize,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { perplexity, uncertainty, context, chunks, scored_tokens, .. } = self;
        write!(f, "perplexity {perplexity:.4} +/- {uncertainty:.4}")?;
        writeln!(f, ", over {scored_tokens} tokens in {chunks} chunks of {context}")
    }
}
