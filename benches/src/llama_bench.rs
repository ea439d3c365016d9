//! Timing a whole model with llama.cpp's own programs, on its CUDA backend and on ours.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use qgemm::Device;
use qgemm::gguf::{Gguf, TensorView};
use serde_json::Value;

use crate::report::LLAMA_CPP;

const QGEMM_GGML: &str = "qgemm-ggml";
/// The tokens of a prompt.
pub const PROMPT: usize = 512;
/// The tokens that each sequence generates.
pub const GENERATED: usize = 128;

/// What a model is timed on. A `depth` is the tokens that a sequence has before.
#[derive(Clone, Copy)]
pub enum Task {
    Prompt {
        depth: usize,
    },
    /// With a cache of the type that llama.cpp calls `cache`.
    Generate {
        depth: usize,
        cache: &'static str,
    },
    /// Sequences generate side by side, in one cache, as a server's do.
    Serve {
        sequences: usize,
        depth: usize,
    },
}

impl Task {
    pub const PP512: Self = Self::Prompt { depth: 0 };
    pub const TG128: Self = Self::Generate { depth: 0, cache: "f16" };

    pub fn name(self) -> String {
        match self {
            Self::Prompt { depth: 0 } => format!("pp{PROMPT}"),
            Self::Prompt { depth } => format!("pp{PROMPT} d={depth}"),
            Self::Generate { depth: 0, cache: "f16" } => format!("tg{GENERATED}"),
            Self::Generate { depth, cache: "f16" } => format!("tg d={depth}"),
            Self::Generate { depth, cache } => format!("tg d={depth} cache={cache}"),
            Self::Serve { sequences, depth } => format!("serve {sequences}x{depth}"),
        }
    }

    /// The bytes of weights and the operations of the matmuls, for each token.
    pub fn work_per_token(self, file: &Gguf) -> (usize, usize) {
        let (at_once, with_logits) = match self {
            Self::Prompt { .. } => (PROMPT, 1),
            Self::Generate { .. } => (1, 1),
            Self::Serve { sequences, .. } => (sequences, sequences),
        };
        let chosen = file.metadata().find(|(key, _)| key.ends_with(".expert_used_count"));
        let chosen = chosen.and_then(|(_, count)| count.as_u64()).unwrap_or(1) as usize;
        let work = |tensor: TensorView<'_>, tokens: usize| {
            let (bytes, weights) = (tensor.data().len(), tensor.shape().iter().product::<usize>());
            let [experts, _, _] = *tensor.shape() else { return (bytes, 2 * tokens * weights) };
            // At best, all tokens choose the same experts.
            (bytes / experts * chosen, 2 * tokens * weights / experts * chosen)
        };
        let output = file.tensor("output.weight").or_else(|_| file.tensor("token_embd.weight"));
        let layers = file.tensors().filter(|tensor| tensor.name().starts_with("blk."));
        let all = layers.map(|tensor| work(tensor, at_once));
        let all = all.chain(output.map(|tensor| work(tensor, with_logits)));
        let (bytes, flops) = all.fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        (bytes / at_once, flops / at_once)
    }

    /// The program that times it, and that one's flags.
    fn command_line(self) -> (&'static str, String) {
        let bench = |depth: usize, flags: String| {
            // Filling a deep cache takes seconds.
            let repeats = if depth == 0 { 9 } else { 3 };
            ("llama-bench", format!("-fa 1 -o jsonl -r {repeats} -d {depth} {flags}"))
        };
        match self {
            Self::Prompt { depth } => bench(depth, format!("-p {PROMPT} -n 0")),
            Self::Generate { depth, cache } => {
                bench(depth, format!("-p 0 -n {GENERATED} -ctk {cache} -ctv {cache}"))
            }
            Self::Serve { sequences, depth } => {
                let cache = format!("-fa on -kvu -c {}", sequences * (depth + GENERATED));
                let thrice = [sequences; 3].map(|count| count.to_string()).join(",");
                let runs = format!("-npp {depth} -ntg {GENERATED} -npl {thrice}");
                ("llama-batched-bench", format!("-ngl 999 --output-format jsonl {cache} {runs}"))
            }
        }
    }

    /// The time for each token in each of the repeats that a line of the program's output has.
    fn times_in(self, result: &Value) -> Option<Vec<Duration>> {
        let repeats = |tokens: usize| {
            let nanoseconds = result["samples_ns"].as_array()?.iter().map(Value::as_u64);
            nanoseconds.map(|time| Some(Duration::from_nanos(time?) / tokens as u32)).collect()
        };
        match self {
            Self::Prompt { .. } => repeats(PROMPT),
            Self::Generate { .. } => repeats(GENERATED),
            Self::Serve { sequences, .. } => {
                let all = Duration::from_secs_f64(result["t_tg"].as_f64()?);
                Some(vec![all / (sequences * GENERATED) as u32])
            }
        }
    }
}

/// llama.cpp's programs, and the devices to run them on.
pub struct LlamaBench<'a> {
    folder: &'a Path,
    backend: Option<&'a Path>,
    gpu_number: u32,
}

impl<'a> LlamaBench<'a> {
    /// The programs in `folder`, which run on CUDA and on our `backend`, if that is given.
    pub fn new(device: &Device, folder: &'a Path, backend: Option<&'a Path>) -> Result<Self> {
        Ok(Self {
            folder,
            backend,
            gpu_number: device.info().gpu.as_ref().context("no GPU")?.number,
        })
    }

    /// What the report calls each of those.
    pub fn implementations(&self) -> &'static [&'static str] {
        if self.backend.is_some() { &[LLAMA_CPP, QGEMM_GGML] } else { &[LLAMA_CPP] }
    }

    /// The median time for each token.
    pub fn time(&self, implementation: &str, model: &Path, task: Task) -> Result<Duration> {
        let (program, flags) = task.command_line();
        let program = self.folder.join(program);
        let mut command = Command::new(&program);
        let backend = self.backend.filter(|_| implementation == QGEMM_GGML);
        command.envs(backend.map(|backend| ("GGML_BACKEND_PATH", backend)));
        // Naming the card makes it an error, rather than a slow result, if llama.cpp can't use it.
        let device =
            format!("{}{}", if backend.is_some() { "QGEMM" } else { "CUDA" }, self.gpu_number);
        command.args(flags.split(' ')).args(["-dev", &device, "-m"]).arg(model);
        let output = command.output().with_context(|| {
            format!("can't run {}; benches/peers/llama-cpp builds it", program.display())
        })?;

        let printed = String::from_utf8_lossy(&output.stdout);
        let results = printed.lines().filter_map(|line| serde_json::from_str(line).ok());
        let mut times =
            Vec::from_iter(results.filter_map(|result| task.times_in(&result)).flatten());
        times.sort_unstable();
        times.get(times.len() / 2).copied().filter(|_| output.status.success()).with_context(|| {
            let log = String::from_utf8_lossy(&output.stderr);
            format!("{} failed on {device}:\n{log}", program.display())
        })
    }
}
