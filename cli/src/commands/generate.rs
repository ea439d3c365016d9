//! `qgemm generate`: a model continues a prompt, or replies to it.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use models::{ControlTokens, Message, Sampler, Token};
use qgemm::DeviceSpec;
use serde::Serialize;

use crate::console::{Console, notice};
use crate::device::DeviceChoice;
use crate::model_file::ModelFile;
use crate::text::counted;

const BAD_PROMPT: &str = "can't take the prompt";

/// The arguments of `qgemm generate`.
#[derive(clap::Args)]
pub struct Args {
    /// The model, or any shard of a split one
    #[arg(value_name = "MODEL.gguf")]
    model: PathBuf,

    /// The text to continue; names such as <|im_start|> stand for their control tokens
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,

    /// Make the prompt a user's message in the model's chat template, where it is only text
    #[arg(long)]
    chat: bool,

    /// The system message of the chat [default: the template's own]
    #[arg(long, value_name = "TEXT", requires = "chat", allow_hyphen_values = true)]
    system: Option<String>,

    /// The most tokens to generate [default: 32, or 512 with --chat]
    #[arg(short = 'n', long, value_name = "N")]
    tokens: Option<NonZeroUsize>,

    /// The temperature: 0 always takes the likeliest token, and more draws at random [default: 0, or
    /// 1 with --top-k or --top-p]
    #[arg(long, allow_negative_numbers = true)]
    temp: Option<f32>,

    /// The seed of the draws [default: a new one, which is printed]
    #[arg(long)]
    seed: Option<u64>,

    /// Draw among this many of the likeliest tokens; 0 is all of them [default: 40]
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,

    /// Draw among the fewest likeliest tokens whose probabilities add up to this [default: 1]
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,

    /// The tokens that the KV cache holds [default: all that are needed, up to the model's own context]
    #[arg(long, value_name = "N")]
    ctx: Option<NonZeroUsize>,
}

impl Args {
    fn most_tokens(&self) -> usize {
        self.tokens.map_or(if self.chat { 512 } else { 32 }, NonZeroUsize::get)
    }

    /// Whoever narrows the draw means there to be one.
    fn temperature(&self) -> f32 {
        self.temp.unwrap_or(if self.top_k.is_some() || self.top_p.is_some() { 1.0 } else { 0.0 })
    }

    fn sampler(&self, seed: u64) -> Result<Sampler> {
        let sampler = Sampler::new(self.temperature(), seed)?;
        Ok(sampler.top_k(self.top_k.unwrap_or(40)).top_p(self.top_p.unwrap_or(1.0))?)
    }

    fn encode_prompt(&self, file: &ModelFile<'_>) -> Result<Vec<Token>> {
        if self.chat {
            let system = self.system.as_deref().map(Message::System);
            file.encode_chat(&Vec::from_iter(
                system.into_iter().chain([Message::User(&self.prompt)]),
            ))
        } else {
            file.tokenizer.encode_prompt(&self.prompt, ControlTokens::Named).context(BAD_PROMPT)
        }
    }
}

/// Prints the continuation as it comes, and then its speed.
pub fn run(args: &Args, device: DeviceChoice, console: Console) -> Result<()> {
    // Small enough to type again, and to survive a reader that takes JSON's numbers for floats.
    let seed = args.seed.unwrap_or_else(|| RandomState::new().hash_one(()) >> 32);
    let (sampler, file) = (args.sampler(seed)?, ModelFile::open(&args.model)?);
    let mut sampler = sampler.suppress(file.tokenizer.suppressed());
    let prompt = args.encode_prompt(&file)?;
    ensure!(!prompt.is_empty(), "the prompt has no tokens, and the model adds none to start with");

    let device = device.open_for_model()?;
    let mut session = file.start(&device, |model| {
        let needed = prompt.len().saturating_add(args.most_tokens());
        args.ctx.map_or(needed.min(model.trained_context()), NonZeroUsize::get)
    })?;
    let started = Instant::now();
    let mut logits = session.advance(&prompt).context(BAD_PROMPT)?;
    let (prompt_time, started) = (started.elapsed(), Instant::now());

    let mut decoder = file.tokenizer.decoder(ControlTokens::Ignored);
    let (mut tokens, mut text) = (Vec::new(), String::new());
    let stop = loop {
        let token = sampler.sample(logits).with_context(|| args.model.display().to_string())?;
        if file.tokenizer.ends_generation(token) {
            break Stop::End;
        }
        let piece = decoder.push(token)?;
        if !console.stream(&piece)? {
            return Ok(());
        }
        tokens.push(token);
        text += &piece;
        if tokens.len() == args.most_tokens() {
            break Stop::Length;
        }
        if session.position() == session.context() {
            break Stop::Context;
        }
        logits = session.advance(&[token])?;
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
        seed: (args.temperature() > 0.0).then_some(seed),
        text: text + &rest,
        prompt,
        tokens,
        stop,
    };
    console.print(&report)?;
    notice(report.summary());
    if report.tokens.is_empty() && !args.chat && file.has_chat_template() {
        notice("this model is made for chat: add --chat to have it reply to the prompt");
    }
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
