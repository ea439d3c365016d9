//! The subcommands. Each module has a command's arguments, its work and its report.

mod inspect;

use anyhow::Result;
use clap::Subcommand;

use crate::console::Console;

/// What the program was asked to do.
#[derive(Subcommand)]
pub enum Command {
    /// List a GGUF file's metadata and tensors
    ///
    /// Long strings and arrays are cut short; with --json they are given whole.
    Inspect(inspect::Args),
}

impl Command {
    /// Does the work, and prints its result on `console`.
    pub fn run(self, console: Console) -> Result<()> {
        match self {
            Self::Inspect(args) => inspect::run(&args, console),
        }
    }
}
