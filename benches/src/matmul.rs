//! The `matmul` suite: each format of weights, f32 activations in and f32 out; f16 for Marlin's format.

use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use qgemm::gguf::TensorView;
use qgemm::{DType, Device, MatmulKernel, WEIGHT_TYPES, WeightFormat};
use workload::{Marlin128, Source, real_weights};

use crate::case::{Case, raw_copies, repacked_copies};
use crate::report::{CUBLAS_F16, HUMMING, LLAMA_CPP, MARLIN, Report};
use crate::{Peers, humming, marlin};

/// The attention and feed-forward matrices of an 8B Llama, and the largest of a 70B one.
const SHAPES: &str = "4096x4096,14336x4096,4096x14336,28672x8192";
/// One large batch shows what repacking at each call costs, and how far dp4a is behind tensor cores.
const LARGE_BATCH: usize = 512;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The weight formats, with w4g128 for Marlin's [default: all the quantized ones, and F16]
    #[arg(long, value_delimiter = ',', value_parser = parse_format)]
    types: Vec<WeightFormat>,

    /// The numbers of tokens [default: 1, and more for the common formats]
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..))]
    batch: Vec<u32>,

    /// The weights' shapes, as NxK; the 4-bit ladder takes these too
    #[arg(long, value_delimiter = ',', value_parser = parse_shape, default_value = SHAPES)]
    pub shapes: Vec<[usize; 2]>,

    /// Kernels to measure by name, beside the library's own choice
    #[arg(long, value_delimiter = ',')]
    kernels: Vec<MatmulKernel>,
}

impl Options {
    pub fn formats(&self) -> Vec<WeightFormat> {
        let quantized = WEIGHT_TYPES.iter().copied().filter(|dtype| dtype.is_quantized());
        let defaults =
            quantized.chain([DType::F16]).map(WeightFormat::Ggml).chain([WeightFormat::Marlin]);
        if self.types.is_empty() { defaults.collect() } else { self.types.clone() }
    }
}

fn parse_shape(text: &str) -> Result<[usize; 2]> {
    let (n, k) = text.split_once('x').context("a shape is written like 4096x14336")?;
    Ok([n.parse::<NonZeroUsize>()?.get(), k.parse::<NonZeroUsize>()?.get()])
}

fn parse_format(name: &str) -> Result<WeightFormat> {
    Ok(if name.eq_ignore_ascii_case("w4g128") {
        WeightFormat::Marlin
    } else {
        name.parse::<DType>()?.into()
    })
}

fn default_batches(format: WeightFormat) -> &'static [u32] {
    match format {
        WeightFormat::Marlin => &[1, 16, 64, 512, 4096],
        WeightFormat::Ggml(DType::Q4_0) => &[1, 4, 16, 64, 512, 4096],
        WeightFormat::Ggml(DType::Q8_0 | DType::Q4_K | DType::Q6_K) => &[1, 4, 16, 64, 512],
        WeightFormat::Ggml(DType::Q4_1 | DType::Q5_0 | DType::Q5_1 | DType::Q5_K) => &[1],
        _ => &[1, 16, 512],
    }
}

pub fn run(
    device: &Device,
    options: &Options,
    peers: &mut Peers,
    report: &mut Report,
) -> Result<()> {
    for format in options.formats() {
        let batches =
            if options.batch.is_empty() { default_batches(format) } else { &options.batch };
        for &shape in &options.shapes {
            let mut measure =
                |w: Source<'_>| measure(device, w, batches, &options.kernels, peers, report);
            if let WeightFormat::Ggml(dtype) = format {
                measure(
                    TensorView::new("w", dtype, &shape, &real_weights(dtype, shape, 1)?)?.into(),
                )?;
            } else {
                measure(Marlin128::real(shape, 1)?.source()?)?;
            }
        }
    }
    Ok(())
}

fn measure(
    device: &Device,
    w: Source<'_>,
    batches: &[u32],
    kernels: &[MatmulKernel],
    peers: &mut Peers,
    report: &mut Report,
) -> Result<()> {
    let (batches, dtype) = (|| batches.iter().map(|&tokens| tokens as usize), w.view.dtype());
    let measures_dp4a = |tokens| MatmulKernel::GemmDp4a.supports(dtype) && tokens == LARGE_BATCH;
    let measures_raw = |tokens| dtype.is_quantized() && (tokens <= 16 || tokens == LARGE_BATCH);
    let repacked = repacked_copies(device, w, None)?;
    let raw = if batches().any(measures_raw) { raw_copies(device, w)? } else { Vec::new() };
    let marlin = peers.marlin.as_ref().zip(w.marlin);
    let for_marlin =
        marlin.map(|(marlin, matrix)| marlin.upload(matrix, repacked.len())).transpose()?.flatten();
    let humming = peers.torch.as_mut().filter(|torch| torch.has_humming).zip(w.marlin);
    let mut humming = humming.map(|(torch, matrix)| (torch, humming::Weights::of(matrix)));
    let mut named = device.matmul_kernels(&repacked[0]);
    named.retain(|kernel| kernels.contains(kernel));

    for tokens in batches() {
        let case = Case::new("matmul", w, tokens)?;
        let time = |copies, kernel| case.time_qgemm(device, copies, kernel);
        case.record(report, "qgemm", time(&repacked, None)?)?;
        if dtype == DType::F16 {
            case.record(report, "qgemm-f16", case.time_qgemm_in(dtype, device, &repacked, None)?)?;
        }
        if measures_raw(tokens) {
            case.record(report, "qgemm-raw", time(&raw, None)?)?;
        }
        if measures_dp4a(tokens) {
            case.record(report, "qgemm-dp4a", time(&repacked, Some(MatmulKernel::GemmDp4a))?)?;
        }
        for &kernel in &named {
            case.record(report, kernel.name(), time(&repacked, Some(kernel))?)?;
        }
        if let (Some(llama_cpp), None) = (&peers.llama_cpp, w.marlin)
            && llama_cpp.takes(dtype)?
        {
            case.record(report, LLAMA_CPP, llama_cpp.time_matmul(&case)?)?;
        }
        if let (Some(marlin), Some(copies)) = (&peers.marlin, &for_marlin)
            && tokens <= marlin::MOST_TOKENS
        {
            case.record(report, MARLIN, marlin.time_matmul(&case, copies)?)?;
        }
        if let Some((torch, weights)) = &mut humming {
            case.record(report, HUMMING, weights.time_matmul(torch, &case)?)?;
        }
        // Until arithmetic is the limit, four times the bytes are no rival to Marlin's format.
        let has_rival = dtype == DType::F16 || w.marlin.is_some() && tokens >= 512;
        if let (Some(cublas), true) = (&peers.cublas, has_rival) {
            case.record(report, CUBLAS_F16, cublas.time_matmul(&case)?)?;
        }
    }
    Ok(())
}
