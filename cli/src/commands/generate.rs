//! `qgemm generate`: a model continues a prompt.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use models::{ControlTokens, Sampler, Token};
use qgemm::DeviceSpec;
use serde::Serialize;

use crate::console::{Console, notice};
use crate::device::DeviceChoice;
use crate::model_file::ModelFile;
use crate::text::counted;

/// The arguments of `qgemm generate`.
#[derive(clap::Args)]
pub struct Args {
    /// The model, or any shard of a split one
    #[arg(value_name = "MODEL.gguf")]
    model: PathBuf,

    /// The text to continue; names such as <|im_start|> stand for their control tokens
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,

    /// The most tokens to generate
    #[arg(short = 'n', long, value_name = "N", default_value = "32")]
    tokens: NonZeroUsize,

    /// The temperature: 0 always takes the likeliest token, and more draws at random
    #[arg(long, default_value_t = 0.0, allow_negative_numbers = true)]
    temp: f32,

    /// The seed of the draws [default: a new one, which is printed]
    #[arg(long)]
    seed: Option<u64>,

    /// Draw among this many of the likeliest tokens; 0 is all of them
    #[arg(long, value_name = "K", default_value_t = 40)]
    top_k: usize,

    /// Draw among the fewest likeliest tokens whose probabilities add up to this
    #[arg(long, value_name = "P", default_value_t = 1.0, allow_negative_numbers = true)]
    top_p: f32,

    /// The tokens that the KV cache holds [default: all that are needed, up to the model's own context]
    #[arg(long, value_name = "N")]
    ctx: Option<NonZeroUsize>,
}

/// Prints the continuation as it comes, and then its speed.
pub fn run(args: &Args, device: DeviceChoice, console: Console) -> Result<()> {
    // Small enough to type again, and to survive a reader that takes JSON's numbers for floats.
    let seed = args.seed.unwrap_or_else(|| RandomState::new().hash_one(()) >> 32);
    let mut sampler = Sampler::new(args.temp, seed)?.top_k(args.top_k).top_p(args.top_p)?;
    let file = ModelFile::open(&args.model)?;
    let prompt = file.tokenizer.encode(&args.prompt, ControlTokens::Named);
    ensure!(!prompt.is_empty(), "the prompt has no tokens, and the model adds none to start with");

    let device = device.open_for_model()?;
    let mut session = file.start(&device, |model| {
        let needed = prompt.len().saturating_add(args.tokens.get());
        args.ctx.map_or(needed.min(model.trained_context()), NonZeroUsize::get)
    })?;
    let started = Instant::now();
    let mut logits = session.feed(&prompt).context("can't take the prompt")?;
    let (prompt_time, started) = (started.elapsed(), Instant::now());

    let mut decoder = file.tokenizer.decoder(ControlTokens::Ignored);
    let (mut tokens, mut text) = (Vec::new(), String::new());
    let stop = loop {
        let token = sampler.sample(&logits).with_context(|| args.model.display().to_string())?;
        if file.tokenizer.ends_generation(token) {
            break Stop::End;
        }
        let piece = decoder.push(token)?;
        if !console.stream(&piece)? {
            return Ok(());
        }
        tokens.push(token);
        text += &piece;
        if tokens.len() == args.tokens.get() {
            break Stop::Length;
        }
        if session.position() == session.context() {
            break Stop::Context;
        }
        logits = session.feed(&[token])?;
    };
    let (steps, step_time) = (session.position() - prompt.len(), started.elapsed());
    let rest = decoder.finish();
    console.stream(&rest)?;

    // The simulator's time says nothing about a GPU's.
    let is_timed = device.info().spec != DeviceSpec::Sim;
    let rate = |tokens: usize, time: Duration| {
        (is_timed && tokens > 0).then(|| tokens as f64 / time.as_secs_f64())
    };
    let report = Report {
        device: device.info().spec.to_string(),
        prompt_tokens_per_s: rate(prompt.len(), prompt_time),
        tokens_per_s: rate(steps, step_time),
        seed: (args.temp > 0.0).then_some(seed),
        text: text + &rest,
        prompt,
        tokens,
        stop,
    };
    console.print(&report)?;
    notice(report.summary());
    Ok(())
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Stop {
    Length,
    End,
    Context,
}

#[derive(Serialize)]
struct Report {
    device: String,
    prompt: Vec<Token>,
    tokens: Vec<Token>,
    text: String,
    stop: Stop,
    seed: Option<u64>,
    prompt_tokens_per_s: Option<f64>,
    tokens_per_s: Option<f64>,
}

impl Report {
    fn summary(&self) -> String {
        let phase = |tokens: &[Token], rate: Option<f64>| {
            let speed = rate.map(|rate| format!(" at {rate:.1} tokens/s on {}", self.device));
            counted(tokens.len(), "token", "tokens") + &speed.unwrap_or_default()
        };
        let why = match self.stop {
            Stop::Length => "",
            Stop::End => "; the model ended its text",
            Stop::Context => "; the context is full",
        };
        format!(
            "read {}, and generated {}{why}{}",
            phase(&self.prompt, self.prompt_tokens_per_s),
            phase(&self.tokens, self.tokens_per_s),
            self.seed.map(|seed| format!("; seed {seed}")).unwrap_or_default()
        )
    }
}

/// The text has been streamed, so only the end of its line is left.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f)
    }
}
