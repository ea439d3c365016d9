//! `qgemm dequantize`: one tensor's values, for NumPy.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use qgemm::gguf::{Gguf, TensorView};
use qgemm::{DEQUANTIZABLE_TYPES, Device};
use serde::Serialize;

use crate::compute;
use crate::console::{Console, progress_bar};
use crate::device::DeviceChoice;
use crate::files::npy;
use crate::files::output::Output;
use crate::memory::reserved;
use crate::text::{listed, printable, tensor_in};

/// The arguments of `qgemm dequantize`.
#[derive(clap::Args)]
pub struct Args {
    /// The model, or any shard of a split one
    #[arg(value_name = "MODEL.gguf")]
    model: PathBuf,

    /// The tensor, as `qgemm inspect` names it
    #[arg(long, value_name = "NAME")]
    tensor: String,

    /// Where to save its values; - is standard output
    #[arg(short, long, value_name = "W.npy")]
    output: PathBuf,
}

/// Saves the tensor as f32, in its own shape.
pub fn run(args: &Args, device: DeviceChoice, console: Console) -> Result<()> {
    let model = Gguf::open(&args.model)?;
    let tensor = model.tensor(&args.tensor)?;
    let (dtype, shape) = (tensor.dtype(), tensor.shape());
    let in_tensor = || tensor_in(&args.model, &args.tensor);
    ensure!(
        DEQUANTIZABLE_TYPES.contains(&dtype),
        "{}: can't dequantize {dtype}, only {}",
        in_tensor(),
        listed(DEQUANTIZABLE_TYPES)
    );
    let output = Output::new(&args.output, model.paths())?;

    let device = device.open()?;
    let values = values_of(&device, tensor).with_context(in_tensor)?;
    output.write(|out| npy::write(out, shape, &values))?;
    console.print(&Report {
        device: device.info().spec.to_string(),
        output: args.output.display().to_string(),
        r#type: dtype.name(),
        shape,
    })
}

fn values_of(device: &Device, tensor: TensorView<'_>) -> Result<Vec<f32>> {
    let mut values = reserved(tensor.shape().iter().product())?;
    let progress = progress_bar(tensor.data().len());
    for (_, bytes) in compute::chunks(tensor) {
        let bytes = &*bytes?;
        values.extend(compute::dequantize(device, bytes, tensor.dtype())?);
        progress.inc(bytes.len() as u64);
    }
    Ok(values)
}

#[derive(Serialize)]
struct Report<'a> {
    device: String,
    output: String,
    r#type: &'static str,
    shape: &'a [usize],
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { output, r#type: dtype, shape, .. } = self;
        writeln!(f, "wrote {}: float32 {shape:?}, from {dtype}", printable(output))
    }
}
