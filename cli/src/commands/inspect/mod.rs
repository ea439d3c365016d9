//! `qgemm inspect`: what a GGUF or safetensors model holds.

mod metadata;
mod tensors;

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use checkpoint::safetensors::Checkpoint;
use qgemm::gguf::Gguf;
use serde::Serialize;

use self::metadata::Metadata;
use self::tensors::Tensors;
use crate::console::{Console, notice};
use crate::text::printable;

/// The arguments of `qgemm inspect`.
#[derive(clap::Args)]
pub struct Args {
    /// A .gguf or .safetensors file, any shard of a split model, or a safetensors model's folder or index
    #[arg(value_name = "MODEL")]
    model: PathBuf,
}

/// Lists the model's metadata, its tensors, and their totals by type.
pub fn run(args: &Args, console: Console) -> Result<()> {
    if !Checkpoint::is_at(&args.model) {
        return console.print(&Report::of_gguf(&Gguf::open(&args.model)?));
    }
    let model = Checkpoint::open(&args.model)?;
    for absence in model.shards().filter_map(Result::err) {
        notice(format_args!("a shard is left out: {absence}"));
    }
    console.print(&Report::of_safetensors(&model))
}

#[derive(Serialize)]
struct Report<'a> {
    files: Vec<String>,
    format: &'static str,
    /// Only GGUF has versions.
    version: Option<u32>,
    metadata: Metadata<'a>,
    #[serde(flatten)]
    tensors: Tensors<'a>,
}

impl<'a> Report<'a> {
    fn of_gguf(model: &'a Gguf) -> Self {
        let metadata = model.metadata().map(|(key, value)| (key, Cow::Borrowed(value)));
        Self {
            files: model.paths().iter().map(|path| path.display().to_string()).collect(),
            format: "gguf",
            version: Some(model.version()),
            metadata: Metadata(metadata.collect()),
            tensors: Tensors::of(model.tensors()),
        }
    }

    fn of_safetensors(model: &'a Checkpoint) -> Self {
        let (shards, mut keys) = (|| model.shards().flatten(), HashSet::new());
        // Each shard repeats the metadata.
        let metadata = shards()
            .flat_map(|shard| shard.metadata())
            .filter(|(key, _)| keys.insert(key.as_str()))
            .map(|(key, text)| (key.as_str(), Cow::Owned(text.as_str().into())));
        Self {
            files: shards().map(|shard| shard.path().display().to_string()).collect(),
            format: "safetensors",
            version: None,
            metadata: Metadata(metadata.collect()),
            tensors: Tensors::of(shards().flat_map(|shard| shard.entries())),
        }
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for file in &self.files {
            writeln!(f, "{}", printable(file))?;
        }
        match self.version {
            Some(version) => write!(f, "GGUF version {version}")?,
            None => f.write_str(self.format)?,
        }
        writeln!(f, "; shapes list the slowest dimension first\n")?;
        write!(f, "{}\n{}", self.metadata.table(), self.tensors)
    }
}
