//! The `qgemm` program.

mod commands;
mod compute;
mod console;
mod device;
mod files;
mod finite;
mod measure;
mod model_file;
mod subject;
mod summary;
mod table;
mod text;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;
use crate::console::Console;
use crate::device::DeviceChoice;

/// GPU kernels for LLM inference, written in Rust and byte-compatible with llama.cpp.
///
/// With no command, it takes you on a short tour of them.
#[derive(Parser)]
#[command(name = "qgemm", version)]
struct Cli {
    #[command(flatten)]
    device: DeviceChoice,

    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,

    #[command(subcommand)]
    command: Option<Command>,
}

fn main() -> ExitCode {
    let Cli { device, json, command } = Cli::parse();
    match commands::run(command, device, Console { json }) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            console::notice(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
