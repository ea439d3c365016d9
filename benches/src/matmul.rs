//! The `matmul` suite: quantized weights, f32 activations in and f32 out.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use qgemm::gguf::TensorView;
use qgemm::reference;
use qgemm::workload::{Judge, Rotation, gaussian, real_weights};
use qgemm::{DType, Device, MatmulKernel, MatmulOptions, WEIGHT_TYPES, Weight};

use crate::llama_cpp::LlamaCpp;
use crate::report::{Measurement, PEER, Report};

/// The attention and feed-forward matrices of an 8B Llama, and the largest of a 70B one.
const SHAPES: &str = "4096x4096,14336x4096,4096x14336,28672x8192";
/// The limit of llama.cpp's own tests.
const PEER_NMSE: f64 = 5e-4;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The weight formats [default: all the quantized ones]
    #[arg(long, value_delimiter = ',')]
    types: Vec<DType>,

    /// The numbers of tokens [default: 1, and for Q4_0 also 4, 8 and 512]
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..))]
    batch: Vec<u32>,

    /// The weights' shapes, as NxK
    #[arg(long, value_delimiter = ',', value_parser = parse_shape, default_value = SHAPES)]
    shapes: Vec<[usize; 2]>,

    /// Kernels to measure by name, beside the library's own choice
    #[arg(long, value_delimiter = ',')]
    kernels: Vec<MatmulKernel>,

    /// Where llama.cpp's libraries are; `benches/peers/llama-cpp` builds them
    #[arg(long, value_name = "DIR")]
    llama_cpp: Option<PathBuf>,
}

fn parse_shape(text: &str) -> Result<[usize; 2]> {
    let (n, k) = text.split_once('x').context("a shape is written like 4096x14336")?;
    Ok([n.parse::<NonZeroUsize>()?.get(), k.parse::<NonZeroUsize>()?.get()])
}

/// One matmul to measure.
pub struct Case<'a> {
    pub w: TensorView<'a>,
    pub x: Vec<f32>,
    pub tokens: usize,
    pub rotation: Rotation,
}

pub fn run(device: &Device, options: &Options, report: &mut Report) -> Result<()> {
    let peer = load_peer(device, options)?;
    let quantized = WEIGHT_TYPES.iter().copied().filter(|dtype| dtype.is_quantized());
    let types = if options.types.is_empty() { quantized.collect() } else { options.types.clone() };
    for dtype in types {
        let default_batches: &[u32] = if dtype == DType::Q4_0 { &[1, 4, 8, 512] } else { &[1] };
        let batches = if options.batch.is_empty() { default_batches } else { &options.batch };
        for &shape @ [_, k] in &options.shapes {
            let bytes = real_weights(dtype, shape, 1)?;
            let w = TensorView::new("w", dtype, &shape, &bytes)?;
            let copies = 0..Rotation::new(bytes.len(), 1).copies;
            let repacked: Vec<_> =
                copies.clone().map(|_| device.upload_weight(w)).collect::<Result<_, _>>()?;
            let raw: Vec<_> =
                copies.map(|_| Weight::raw(device.upload_tensor(w)?)).collect::<Result<_, _>>()?;
            for tokens in batches.iter().map(|&tokens| tokens as usize) {
                let case = Case {
                    w,
                    x: gaussian(tokens * k, 2)?,
                    tokens,
                    rotation: Rotation::new(bytes.len(), tokens),
                };
                measure(device, &case, &options.kernels, [&repacked, &raw], peer.as_ref(), report)?;
            }
        }
    }
    Ok(())
}

fn load_peer(device: &Device, options: &Options) -> Result<Option<LlamaCpp>> {
    let default = PathBuf::from("target/peers/llama.cpp/build/bin");
    let Some(folder) = options.llama_cpp.as_ref().or(default.exists().then_some(&default)) else {
        eprintln!("llama.cpp is left out: run benches/peers/llama-cpp to set it up");
        return Ok(None);
    };
    let number = device.info().gpu.as_ref().context("no GPU")?.number;
    LlamaCpp::load(folder, number)
        .map(Some)
        .with_context(|| format!("can't load llama.cpp from {}", folder.display()))
}

fn measure(
    device: &Device,
    case: &Case<'_>,
    named: &[MatmulKernel],
    [repacked, raw]: [&[Weight]; 2],
    peer: Option<&LlamaCpp>,
    report: &mut Report,
) -> Result<()> {
    let (dtype, m, n, k) = (case.w.dtype(), case.tokens, repacked[0].rows(), repacked[0].columns());
    let series = format!("{} m={m}", dtype.name().to_lowercase());
    let expected = reference::matmul(
        &some_tokens(&case.x, m),
        dtype,
        case.w.data(),
        [checked_tokens(m).count(), n, k],
    )?;
    let judge = Judge::new(case.w)?;
    let mut record = |implementation, (time, y): (Duration, Vec<f32>)| {
        let (name, accuracy) =
            (format!("{series} n={n} k={k}"), judge.error(&some_tokens(&y, m), &expected)?);
        let right =
            if implementation == PEER { accuracy.nmse < PEER_NMSE } else { accuracy.passes() };
        ensure!(
            right && y.iter().all(|y| y.is_finite()),
            "{implementation} is wrong on {name}: {accuracy:?}"
        );
        let (bytes, flops) = (case.w.data().len() + size_of::<f32>() * m * (k + n), 2 * m * n * k);
        report.add(Measurement {
            suite: "matmul",
            series: series.clone(),
            case: name,
            implementation,
            time,
            bytes,
            flops,
        })
    };

    let x = device.upload(&case.x, &[m, k])?;
    let time = |weights, options| case.rotation.time_matmul(device, &x, weights, &options);
    record("qgemm", time(repacked, MatmulOptions::default())?)?;
    // Past a few tokens, raw weights and dp4a are many times slower than tensor cores: one size shows it.
    if dtype.is_quantized() && (m <= 8 || m == 512) {
        record("qgemm-raw", time(raw, MatmulOptions::default())?)?;
    }
    if dtype.is_quantized() && m == 512 {
        record(
            "qgemm-dp4a",
            time(repacked, MatmulOptions::default().kernel(MatmulKernel::GemmDp4a))?,
        )?;
    }
    for kernel in
        device.matmul_kernels(&repacked[0]).into_iter().filter(|kernel| named.contains(kernel))
    {
        record(kernel.name(), time(repacked, MatmulOptions::default().kernel(kernel))?)?;
    }
    peer.map_or(Ok(()), |peer| record(PEER, peer.time_matmul(case)?))
}

/// The reference would take minutes over a large batch, so it checks at most nine tokens of one.
/// An odd step reaches different places in the kernels' tiles.
fn checked_tokens(tokens: usize) -> impl Iterator<Item = usize> {
    (0..tokens).rev().step_by((tokens / 8) | 1).take(9)
}

fn some_tokens(matrix: &[f32], tokens: usize) -> Vec<f32> {
    let width = matrix.len() / tokens;
    checked_tokens(tokens).flat_map(|token| &matrix[token * width..][..width]).copied().collect()
}
