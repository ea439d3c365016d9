//! The `qgemm` program.

mod commands;
mod compute;
mod console;
mod device;
mod files;
mod finite;
mod measure;
mod memory;
mod model_file;
mod problem;
mod summary;
mod table;
mod text;

use std::env;
use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;
use crate::console::Console;
use crate::device::DeviceChoice;
use crate::text::printable;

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
    let Cli { device, json, command } =
        Cli::try_parse().unwrap_or_else(|error| escaped(error).exit());
    match commands::run(command, device, Console { json }) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            console::notice(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// The same complaint about the command line with its control characters escaped. Clap quotes
/// arguments as they are, and one may be a file's name that a wildcard has brought in.
fn escaped(error: clap::Error) -> clap::Error {
    let arguments = env::args_os().map(|argument| printable(&argument.to_string_lossy()));
    Cli::try_parse_from(arguments).err().unwrap_or(error)
}
