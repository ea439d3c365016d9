//! The `matmul` suite: each format of weights, f32 activations in and f32 out.

use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use qgemm::gguf::TensorView;
use qgemm::workload::real_weights;
use qgemm::{DType, Device, MatmulKernel, WEIGHT_TYPES};

use crate::case::{Case, raw_copies, repacked_copies};
use crate::cublas::Cublas;
use crate::llama_cpp::LlamaCpp;
use crate::report::{CUBLAS_F16, LLAMA_CPP, Report};

/// The attention and feed-forward matrices of an 8B Llama, and the largest of a 70B one.
const SHAPES: &str = "4096x4096,14336x4096,4096x14336,28672x8192";
/// Past a few tokens, raw weights and dp4a are many times slower than tensor cores: one size shows it.
const BATCH_WITHOUT_TENSOR_CORES: usize = 512;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The weight formats [default: all the quantized ones, and F16]
    #[arg(long, value_delimiter = ',')]
    types: Vec<DType>,

    /// The numbers of tokens [default: 1, and more for the common formats]
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..))]
    batch: Vec<u32>,

    /// The weights' shapes, as NxK
    #[arg(long, value_delimiter = ',', value_parser = parse_shape, default_value = SHAPES)]
    shapes: Vec<[usize; 2]>,

    /// Kernels to measure by name, beside the library's own choice
    #[arg(long, value_delimiter = ',')]
    kernels: Vec<MatmulKernel>,
}

fn parse_shape(text: &str) -> Result<[usize; 2]> {
    let (n, k) = text.split_once('x').context("a shape is written like 4096x14336")?;
    Ok([n.parse::<NonZeroUsize>()?.get(), k.parse::<NonZeroUsize>()?.get()])
}

fn default_batches(dtype: DType) -> &'static [u32] {
    match dtype {
        DType::Q4_0 => &[1, 4, 16, 64, 512, 4096],
        DType::Q8_0 | DType::Q4_K | DType::Q6_K => &[1, 4, 16, 64, 512],
        DType::F16 => &[1, 16, 512],
        _ => &[1],
    }
}

pub fn run(
    device: &Device,
    options: &Options,
    llama_cpp: Option<&LlamaCpp>,
    cublas: Option<&Cublas>,
    report: &mut Report,
) -> Result<()> {
    let quantized = WEIGHT_TYPES.iter().copied().filter(|dtype| dtype.is_quantized());
    let default_types: Vec<_> = quantized.chain([DType::F16]).collect();
    for &dtype in if options.types.is_empty() { &default_types } else { &options.types } {
        let batches =
            if options.batch.is_empty() { default_batches(dtype) } else { &options.batch };
        let batches = || batches.iter().map(|&tokens| tokens as usize);
        let measures_dp4a = |tokens| dtype.is_quantized() && tokens == BATCH_WITHOUT_TENSOR_CORES;
        let measures_raw = |tokens| dtype.is_quantized() && tokens <= 8 || measures_dp4a(tokens);
        for &shape in &options.shapes {
            let bytes = real_weights(dtype, shape, 1)?;
            let w = TensorView::new("w", dtype, &shape, &bytes)?;
            let repacked = repacked_copies(device, w)?;
            let raw = if batches().any(measures_raw) { raw_copies(device, w)? } else { Vec::new() };
            let mut named = device.matmul_kernels(&repacked[0]);
            named.retain(|kernel| options.kernels.contains(kernel));

            for tokens in batches() {
                let case = Case::new("matmul", w, tokens)?;
                let time = |copies, kernel| case.time_qgemm(device, copies, kernel);
                case.record(report, "qgemm", time(&repacked, None)?)?;
                if measures_raw(tokens) {
                    case.record(report, "qgemm-raw", time(&raw, None)?)?;
                }
                if measures_dp4a(tokens) {
                    case.record(
                        report,
                        "qgemm-dp4a",
                        time(&repacked, Some(MatmulKernel::GemmDp4a))?,
                    )?;
                }
                for &kernel in &named {
                    case.record(report, kernel.name(), time(&repacked, Some(kernel))?)?;
                }
                if let Some(llama_cpp) = llama_cpp {
                    case.record(report, LLAMA_CPP, llama_cpp.time_matmul(&case)?)?;
                }
                if let (Some(cublas), DType::F16) = (cublas, dtype) {
                    case.record(report, CUBLAS_F16, cublas.time_matmul(&case)?)?;
                }
            }
        }
    }
    Ok(())
}
