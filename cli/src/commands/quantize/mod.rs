//! `qgemm quantize`: from NumPy's or Hugging Face's floats to a GGUF file.

mod encode;
mod input;

use std::borrow::Cow;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use qgemm::gguf::{TensorView, Writer};
use qgemm::{DType, Device, QUANTIZABLE_TYPES};
use serde::Serialize;

use self::input::{Input, Source};
use crate::console::{Console, notice, progress_bar};
use crate::device::DeviceChoice;
use crate::files::npy;
use crate::files::output::Output;
use crate::summary::TensorSummary;
use crate::text::{binary_size, counted, listed, printable, tensor_in};

/// ggml's `GGML_QNT_VERSION`: the generation of its block formats.
const QUANTIZATION_VERSION: u32 = 2;
/// GGUF requires an architecture, but these files are only tensors.
const ARCHITECTURE: &str = "unknown";

/// The arguments of `qgemm quantize`.
#[derive(clap::Args)]
pub struct Args {
    /// The floats to quantize; - is an .npy file on standard input
    #[arg(value_name = "IN.npy|IN.safetensors")]
    input: PathBuf,

    /// The type to quantize to, such as q4_0; `qgemm kernels` lists them
    #[arg(long = "type", value_name = "TYPE", value_parser = quantizable_type)]
    dtype: DType,

    /// Where to save the result; - is standard output
    #[arg(short, long, value_name = "OUT.gguf")]
    output: PathBuf,

    /// The name of an .npy file's tensor [default: the file's stem]
    #[arg(long)]
    name: Option<String>,
}

impl Args {
    fn open_input(&self) -> Result<Input> {
        let (path, name) = (&self.input, self.name.as_deref());
        if path.extension().is_some() || !npy::is_stream(path) {
            return Input::open(path, name);
        }
        let unnamed = || format!("{}: a pipe's array needs a name; give --name", path.display());
        Ok(Input::Npy { name: name.with_context(unnamed)?.to_owned(), array: npy::read(path)? })
    }
}

fn quantizable_type(name: &str) -> Result<DType, String> {
    let dtype = name.parse().ok().filter(|dtype| QUANTIZABLE_TYPES.contains(dtype));
    dtype.ok_or_else(|| format!("the choices are {}", listed(QUANTIZABLE_TYPES)))
}

/// Writes every tensor of the input to the output, quantized or as it was.
pub fn run(args: &Args, device: DeviceChoice, console: Console) -> Result<()> {
    let in_input = || args.input.display().to_string();
    let input = args.open_input()?;
    let sources = input.sources(args.dtype).with_context(in_input)?;
    let output = Output::new(&args.output, &[&args.input])?;

    let device = device.open()?;
    for Source { tensor, kept_because } in &sources {
        if let Some(reason) = kept_because {
            let (name, dtype) = (tensor_in(&args.input, tensor.name()), tensor.dtype());
            notice(format_args!("{name} stays {dtype}: {reason}"));
        }
    }
    let converted = convert(&device, &sources, args.dtype, &args.input)?;

    let mut writer = Writer::new();
    writer.add_metadata("general.architecture", ARCHITECTURE)?;
    writer.add_metadata("general.quantization_version", QUANTIZATION_VERSION)?;
    let mut tensors = Vec::new();
    for (Source { tensor, .. }, (dtype, data)) in sources.iter().zip(&converted) {
        let tensor = TensorView::new(tensor.name(), *dtype, tensor.shape(), data)?;
        writer.add_tensor(tensor).with_context(in_input)?;
        tensors.push(TensorSummary::of(tensor));
    }
    output.write(|out| writer.write_to(out))?;
    console.print(&Report {
        device: device.info().spec.to_string(),
        output: args.output.display().to_string(),
        tensors,
    })
}

/// The type and the bytes that each of `sources` will have in the output.
fn convert<'a>(
    device: &Device,
    sources: &[Source<'a>],
    dtype: DType,
    input: &Path,
) -> Result<Vec<(DType, Cow<'a, [u8]>)>> {
    let to_quantize = sources.iter().filter(|source| source.kept_because.is_none());
    let progress = progress_bar(to_quantize.map(|source| source.tensor.data().len()).sum());
    let convert_one = |&Source { tensor, ref kept_because }: &Source<'a>| {
        if kept_because.is_some() {
            return Ok((tensor.dtype(), tensor.read()?));
        }
        progress.set_message(printable(tensor.name()));
        let blocks = encode::quantized(device, tensor, dtype, &progress);
        Ok((dtype, blocks.with_context(|| tensor_in(input, tensor.name()))?.into()))
    };
    sources.iter().map(convert_one).collect()
}

#[derive(Serialize)]
struct Report<'a> {
    device: String,
    output: String,
    tensors: Vec<TensorSummary<'a>>,
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = binary_size(self.tensors.iter().map(|tensor| tensor.bytes as u64).sum());
        let count = counted(self.tensors.len(), "tensor", "tensors");
        writeln!(f, "{}", TensorSummary::table(&self.tensors))?;
        writeln!(f, "wrote {}: {count}, {size}", printable(&self.output))
    }
}
