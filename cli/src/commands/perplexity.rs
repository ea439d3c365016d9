//! `qgemm perplexity`: how well a model predicts a text.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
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

    /// A text that fills the context at least twice: UTF-8, or UTF-16 with its byte order mark
    #[arg(short, long, value_name = "TEXT")]
    file: PathBuf,

    /// The tokens in each chunk of the text, whose second half is scored
    #[arg(long, value_name = "N", default_value_t = 512)]
    ctx: usize,
}

/// Scores each whole chunk of the text.
pub fn run(args: &Args, device: DeviceChoice, console: Console) -> Result<()> {
    let (file, in_text) = (ModelFile::open(&args.model)?, || args.file.display().to_string());
    let text = read_text(&args.file).with_context(in_text)?;
    let chunks = Perplexity::new(&file.tokenizer, &text, args.ctx).with_context(in_text)?;

    let device = device.open_for_model()?;
    let mut session = file.start(&device, |_| args.ctx)?;
    let progress = progress_bar(chunks.chunks());
    let estimate = chunks.measure_session(&mut session, |so_far| {
        progress.set_message(format!("{:.4} so far", so_far.value()));
        progress.inc(1);
    });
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

/// The text in a file, less its byte order mark.
fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path)?;
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "it is not valid {}; save it as UTF-8", encoding.name());
    // UTF-32, and UTF-16 without its mark, can pass for text with NULs between the letters.
    ensure!(!text.contains('\0'), "it has NUL characters, which no text does; save it as UTF-8");
    Ok(text.into_owned())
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
