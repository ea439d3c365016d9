//! The subcommands. Each module has a command's arguments, its work and its report.

mod check;
mod dequantize;
mod devices;
mod generate;
mod inspect;
mod kernels;
mod matmul;
mod new;
mod op;
mod perplexity;
mod profile;
mod quantize;
mod tour;

use anyhow::{Result, anyhow};
use clap::Subcommand;

use crate::console::Console;
use crate::device::DeviceChoice;

/// What the program was asked to do.
#[derive(Subcommand)]
pub enum Command {
    /// List the devices, and say which one `auto` picks
    Devices,
    /// List the kernels, and the types that each takes; or print the PTX of one
    Kernels(kernels::Args),
    /// List the metadata and tensors of a GGUF or safetensors model
    ///
    /// Long strings and arrays are cut short; with --json they are given whole.
    Inspect(inspect::Args),
    /// Quantize an .npy or .safetensors file to GGUF, with the bytes that llama.cpp writes
    ///
    /// Of a .safetensors file, the float tensors that have two dimensions or more and rows of whole
    /// blocks are quantized. The others are kept as they are.
    Quantize(quantize::Args),
    /// Save one tensor of a GGUF file as an .npy file of float32
    Dequantize(dequantize::Args),
    /// Multiply activations with a matrix of a GGUF or safetensors file: Y[..., N] = X[..., K] · W[N, K]ᵀ
    Matmul(matmul::Args),
    /// Check every matrix of a GGUF file against the reference, and time it on a GPU
    ///
    /// It fails if a result is wrong, and if the file has weights that no kernel takes.
    Check(check::Args),
    /// Run one operator on .npy files: an activation, a norm, softmax, RoPE and more
    ///
    /// Inputs are broadcast as in NumPy. The result is float16 if the first input is, and otherwise
    /// float32. A file named - is standard input or output.
    #[command(subcommand, subcommand_value_name = "NAME", subcommand_help_heading = "Operators")]
    Op(op::Op),
    /// Continue a prompt with a GPT-2 or Llama model
    Generate(generate::Args),
    /// Measure how well a GPT-2 or Llama model predicts a text, as llama-perplexity does
    Perplexity(perplexity::Args),
    /// Count a kernel's sectors, bank conflicts and idle lanes, line by line, on the simulator
    ///
    /// On a GPU it adds the measured time, the registers and the occupancy.
    Profile(profile::Args),
    /// Create a project for kernels of your own, which runs on the simulator and on a GPU
    New(new::Args),
}

/// Does the work of `command`, or else the tour, and prints its result on `console`.
pub fn run(command: Option<Command>, device: DeviceChoice, console: Console) -> Result<()> {
    if !matches!(command, Some(Command::Devices | Command::Inspect(_) | Command::New(_))) {
        start_threads()?;
    }
    match command {
        None => tour::run(device, console),
        Some(Command::Devices) => devices::run(console),
        Some(Command::Kernels(args)) => kernels::run(&args, device, console),
        Some(Command::Inspect(args)) => inspect::run(&args, console),
        Some(Command::Quantize(args)) => quantize::run(&args, device, console),
        Some(Command::Dequantize(args)) => dequantize::run(&args, device, console),
        Some(Command::Matmul(args)) => matmul::run(&args, device, console),
        Some(Command::Check(args)) => check::run(&args, device, console),
        Some(Command::Op(op)) => op::run(&op, device, console),
        Some(Command::Generate(args)) => generate::run(&args, device, console),
        Some(Command::Perplexity(args)) => perplexity::run(&args, device, console),
        Some(Command::Profile(args)) => profile::run(&args, device, console),
        Some(Command::New(args)) => new::run(&args, console),
    }
}

/// Left to itself, rayon would start them at its first job, and panic if it couldn't.
fn start_threads() -> Result<()> {
    rayon::ThreadPoolBuilder::new().build_global().map_err(|error| {
        anyhow!("can't start threads: {error}; RAYON_NUM_THREADS=1 asks for the fewest")
    })
}
