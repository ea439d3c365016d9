//! The `accuracy` suite: how closely real models predict what they do on the `cpu` device.
//!
//! That device rounds no activations, so its logits are what the file's weights mean. Every implementation
//! reads the same tokens, so that one wrong prediction has no effect on the next.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use models::{ControlTokens, Model, Session, Token, Tokenizer};
use qgemm::gguf::Gguf;
use qgemm::{Device, DeviceSpec};
use serde::Serialize;
use workload::Agreement;

use crate::libllama::Libllama;
use crate::llama_cpp;
use crate::report::LLAMA_CPP;

/// Paragraphs of the course. They are a copy, so that editing the book changes no result.
const ENGLISH: &str = include_str!("../data/english.txt");

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// A GPT-2 or Llama file with real weights; repeat it for more. Without one, the suite doesn't run
    #[arg(long = "gguf", value_name = "FILE")]
    pub models: Vec<PathBuf>,

    /// The text that the models read [default: paragraphs of the course]
    #[arg(long, value_name = "FILE", requires = "models")]
    pub text: Option<PathBuf>,

    /// How many of its first tokens they read
    #[arg(long, value_name = "N", default_value = "1024", requires = "models")]
    positions: NonZeroUsize,

    /// Also save this suite's results to this file; --csv holds only times
    #[arg(long, value_name = "FILE", requires = "models")]
    pub accuracy_csv: Option<PathBuf>,
}

/// A row of the CSV file, whose headings are the fields' names.
#[derive(Serialize)]
struct Row {
    device: String,
    model: String,
    /// `decode` for one token at a time, and `prompt` for all at once.
    case: &'static str,
    implementation: &'static str,
    positions: usize,
    same_likeliest: usize,
    mean_kl: String,
}

/// Prints a line for each result as it comes, and returns them all as CSV.
pub fn run(device: &Device, options: &Options, peer: Option<&Path>) -> Result<String> {
    let text = match &options.text {
        Some(path) => std::fs::read_to_string(path)
            .with_context(|| format!("can't read {}", path.display()))?,
        None => ENGLISH.into(),
    };
    let peer = llama_cpp::folder(peer).map(|folder| Libllama::load(device, folder)).transpose()?;
    let mut csv = csv::Writer::from_writer(Vec::new());
    for path in &options.models {
        let file = Gguf::open(path)?;
        let rows = first_tokens(&file, &text, options.positions.get())
            .and_then(|tokens| compare(device, peer.as_ref(), path, &file, &tokens))
            .with_context(|| path.display().to_string())?;
        rows.iter().try_for_each(|row| csv.serialize(row))?;
    }
    Ok(String::from_utf8(csv.into_inner()?)?)
}

fn first_tokens(file: &Gguf, text: &str, count: usize) -> Result<Vec<Token>> {
    let mut tokens = Tokenizer::from_gguf(file)?.encode_prompt(text, ControlTokens::Ignored)?;
    let found = tokens.len();
    ensure!(found >= count, "the text has {found} tokens, which is fewer than --positions {count}");
    tokens.truncate(count);
    Ok(tokens)
}

/// Measures the model in `file`, which is at `path`.
fn compare(
    device: &Device,
    peer: Option<&Libllama>,
    path: &Path,
    file: &Gguf,
    tokens: &[Token],
) -> Result<Vec<Row>> {
    let model = Model::load(device, file)?;
    let reference = Model::load(&Device::open(DeviceSpec::Cpu)?, file)?;
    let expected = logits(&reference, tokens, tokens.len())?;

    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let info = device.info();
    let device_name = info.gpu.as_ref().map_or(info.spec.to_string(), |gpu| gpu.name.clone());
    let mut rows = Vec::new();
    for (case, at_once) in [("decode", 1), ("prompt", tokens.len())] {
        let mut add = |implementation, actual: Vec<f32>| {
            let agreement = Agreement::of(&actual, &expected, model.vocab_size())
                .with_context(|| format!("{implementation}, {case}"))?;
            let Agreement { positions, same_likeliest, mean_kl_divergence } = agreement;
            let (percent, mean_kl) =
                (100.0 * agreement.share(), format!("{mean_kl_divergence:.2e}"));
            writeln!(
                io::stdout(),
                "accuracy  {name:<28} {case:<6} {implementation:<11} same likeliest token at \
                 {same_likeliest:>4} of {positions} ({percent:>6.2}%), mean KL {mean_kl}"
            )?;
            let (device, model) = (device_name.clone(), name.to_string());
            rows.push(Row {
                device,
                model,
                case,
                implementation,
                positions,
                same_likeliest,
                mean_kl,
            });
            anyhow::Ok(())
        };
        add("qgemm", logits(&model, tokens, at_once)?)?;
        if let Some(peer) = peer {
            add(LLAMA_CPP, peer.logits(path, tokens, at_once)?)?;
        }
    }
    Ok(rows)
}

/// A row for each of `tokens`, which `model` is fed `at_once` at a time.
fn logits(model: &Model, tokens: &[Token], at_once: usize) -> Result<Vec<f32>> {
    let (mut session, mut logits) = (Session::new(model, tokens.len())?, Vec::new());
    for batch in tokens.chunks(at_once) {
        logits.extend(session.feed_for(batch, 0..batch.len())?);
    }
    Ok(logits)
}
