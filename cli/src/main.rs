//! The `qgemm` program.

mod commands;
mod console;
mod files;
mod table;
mod text;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;
use crate::console::Console;

/// GPU kernels for LLM inference, written in Rust and byte-compatible with llama.cpp.
#[derive(Parser)]
#[command(name = "qgemm", version)]
struct Cli {
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,

    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let Cli { json, command } = Cli::parse();
    match command.run(Console { json }) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            console::notice(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
