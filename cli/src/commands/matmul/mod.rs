//! `qgemm matmul`: activations from NumPy, times a matrix of a model.

mod weights;

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use qgemm::MatmulKernel;

use serde::Serialize;

use crate::compute;
use crate::console::{Console, notice};
use crate::device::DeviceChoice;
use crate::files::npy;
use crate::files::output::Output;
use crate::finite::require_finite;
use crate::text::printable;

/// The arguments of `qgemm matmul`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    weights: weights::Args,

    /// The activations, of any number of dimensions; - is standard input
    #[arg(long, value_name = "X.npy")]
    input: PathBuf,

    /// Where to save the product; - is standard output
    #[arg(short, long, value_name = "Y.npy")]
    output: PathBuf,

    /// One of those that `qgemm kernels` lists [default: the fastest]
    #[arg(long, value_name = "NAME")]
    kernel: Option<MatmulKernel>,
}

/// Saves `x · wᵀ` plus a GPTQ layer's bias, and reports the kernel that computed it.
pub fn run(args: &Args, device: DeviceChoice, console: Console) -> Result<()> {
    let model = args.weights.open()?;
    let (w, bias) = (args.weights.weights(&model)?, args.weights.bias(&model)?);
    let npy::Array { shape: x_shape, values } = npy::read_f32s(&args.input)?;
    let token_shape = args.token_shape(&x_shape, w.shape())?;
    require_finite(&values, 0, &x_shape).with_context(|| args.input.display().to_string())?;
    let inputs: Vec<_> = model.paths().into_iter().chain([args.input.as_path()]).collect();
    let output = Output::new(&args.output, &inputs)?;

    let device = device.open()?;
    let w = w.upload(&device, args.kernel).with_context(|| args.weights.in_tensor())?;
    let tokens = token_shape.iter().product();
    let x = device.upload(&values, &[tokens, w.columns()])?;
    drop(values);
    let mut y = compute::matmul(&x, &w, args.kernel).with_context(|| args.weights.in_tensor())?;
    y.iter_mut().zip(bias.iter().flatten().cycle()).for_each(|(y, bias)| *y += bias);
    let shape = [token_shape, &[w.rows()]].concat();
    if let Err(overflow) = require_finite(&y, 0, &shape) {
        notice(format_args!("warning: {}: {overflow}", args.output.display()));
    }

    output.write(|out| npy::write(out, &shape, &y))?;
    console.print(&Report {
        device: device.info().spec.to_string(),
        output: args.output.display().to_string(),
        kernel: args.kernel.or(device.matmul_kernel(x.dtype(), tokens, &w)).map(MatmulKernel::name),
        shape,
    })
}

impl Args {
    /// `x_shape` without its last extent, if that is the one that weights of `w_shape` need.
    fn token_shape<'x>(&self, x_shape: &'x [usize], w_shape: [usize; 2]) -> Result<&'x [usize]> {
        let [_, columns] = w_shape;
        ensure!(
            x_shape.ends_with(&[columns]),
            "{} has shape {w_shape:?} and needs an input of [..., {columns}], but {} has shape {x_shape:?}",
            self.weights.in_tensor(),
            self.input.display()
        );
        Ok(&x_shape[..x_shape.len() - 1])
    }
}

#[derive(Serialize)]
struct Report {
    device: String,
    output: String,
    kernel: Option<&'static str>,
    shape: Vec<usize>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "wrote {}: float32 {:?}, by ", printable(&self.output), self.shape)?;
        match self.kernel {
            Some(kernel) => writeln!(f, "the kernel {kernel}"),
            None => writeln!(f, "the reference"),
        }
    }
}
