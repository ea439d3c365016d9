//! What a matmul does with its sums: bias, activation, gate, residual and narrowing.

use anyhow::{Context, Result, ensure};
use qgemm::marlin::{self, GroupSize};
use qgemm::{Activation, DType, Device, MatmulKernel, MatmulOptions, Tensor, Weight, reference};
use workload::{download, gaussian, upload_as};

use crate::api::assert_refused;
use crate::oracle::{Matrix, kernels, multiply, options, poisoned};

crate::cases! {
    Everywhere: on_every_kernel, each_part_alone, in_place, without_columns, bad_operands_are_refused;
    Kernels: on_split_tiles, on_the_widest_tiles;
}

/// The types of the operands that are there.
#[derive(Clone, Copy, Debug)]
struct Fusion {
    y: DType,
    bias: Option<DType>,
    activation: Option<Activation>,
    gate: Option<DType>,
    residual: Option<DType>,
}

const NOTHING: Fusion =
    Fusion { y: DType::F32, bias: None, activation: None, gate: None, residual: None };
const EVERYTHING: Fusion = Fusion {
    y: DType::F16,
    bias: Some(DType::BF16),
    activation: Some(Activation::Silu),
    gate: Some(DType::F32),
    residual: Some(DType::F16),
};

/// Other tests judge the kernel's bare sums. Given those, each output must be right to its last bits.
fn check(x: &Tensor, w: &Weight, kernel: Option<MatmulKernel>, fusion: Fusion) -> Result<()> {
    let (device, m, n) = (x.device(), x.shape()[0], w.rows());
    // Windows of wider matrices have strides of their own, and no more alignment than their type's.
    let operand = |dtype: DType, shape: &[usize], seed: usize| {
        let wider = [&shape[..shape.len() - 1], &[n + seed]].concat();
        upload_as(device, dtype, &gaussian(wider.iter().product(), seed as u64)?, &wider)?
            .narrow(shape.len() - 1, 1..n + 1)
    };
    let bias = fusion.bias.map(|dtype| operand(dtype, &[n], 1)).transpose()?;
    let gate = fusion.gate.map(|dtype| operand(dtype, &[m, n], 2)).transpose()?;
    let residual = fusion.residual.map(|dtype| operand(dtype, &[m, n], 3)).transpose()?;
    let fused = bias.iter().fold(options(kernel), MatmulOptions::bias);
    let fused = fusion.activation.into_iter().fold(fused, MatmulOptions::activation);
    let fused =
        residual.iter().fold(gate.iter().fold(fused, MatmulOptions::gate), MatmulOptions::residual);

    let around = poisoned(device, fusion.y, &[m + 1, n + 5])?;
    let mut y = around.narrow(0, 0..m)?.narrow(1, 3..n + 3)?;
    device.matmul_with(x, w, &mut y, &fused)?;
    ensure!(
        download(&around)?.iter().filter(|value| !value.is_nan()).count() == m * n,
        "it missed its window"
    );

    let values = |tensor: &Option<Tensor>, absent: f32| {
        tensor.as_ref().map_or(Ok(vec![absent; m * n]), download)
    };
    let (bias, gate, residual) =
        (values(&bias, 0.0)?, values(&gate, 1.0)?, values(&residual, 0.0)?);
    let last_bit = 2_f64.powi(match fusion.y {
        DType::BF16 => -8,
        DType::F16 => -11,
        _ => -24,
    });
    for (i, (sum, found)) in multiply(x, w, kernel)?.into_iter().zip(download(&y)?).enumerate() {
        let [sum, bias, gate, residual, found] =
            [sum, bias[i % n], gate[i], residual[i], found].map(f64::from);
        let activated = fusion
            .activation
            .map_or(sum + bias, |activation| reference::activate(activation, sum + bias));
        let expected = activated * gate + residual;
        let bound = last_bit * expected.abs() + 2e-6 * (sum.abs() + bias.abs()) * gate.abs() + 1e-7;
        ensure!(
            (found - expected).abs() <= bound,
            "output {i} is {found}, not {expected} ± {bound:.1e}"
        );
    }
    Ok(())
}

fn activations(device: &Device, m: usize, k: usize) -> Result<Tensor> {
    Ok(device.upload(&gaussian(m * k, 7)?, &[m, k])?)
}

fn on_every_kernel(device: &Device) -> Result<()> {
    let shape @ [n, k] = [21, 128];
    let marlin = marlin::Matrix::quantize(&gaussian(n * k, 1)?, shape, GroupSize::G64, DType::F16)?;
    let mut weights = vec![
        device.upload_marlin(&marlin)?,
        device.upload_marlin_for(&marlin, MatmulKernel::Step1)?,
    ];
    for dtype in [DType::Q5_1, DType::F16, DType::F32] {
        weights.push(device.upload_weight(Matrix::real(dtype, shape, 2)?.view()?)?);
    }
    let x = activations(device, 11, k)?;
    for w in &weights {
        for kernel in kernels(device, w) {
            check(&x, w, kernel, EVERYTHING).with_context(|| format!("{kernel:?} on {w:?}"))?;
        }
    }
    Ok(())
}

fn each_part_alone(device: &Device) -> Result<()> {
    let mut fusions: Vec<_> = Activation::ALL
        .iter()
        .map(|&function| Fusion { activation: Some(function), ..NOTHING })
        .collect();
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        fusions.push(Fusion { y: dtype, ..NOTHING });
        fusions.push(Fusion { bias: Some(dtype), ..NOTHING });
        fusions.push(Fusion { gate: Some(dtype), ..NOTHING });
        fusions.push(Fusion { residual: Some(dtype), ..NOTHING });
    }
    let (x, w) = (
        activations(device, 2, 256)?,
        device.upload_weight(Matrix::real(DType::Q4_0, [35, 256], 3)?.view()?)?,
    );
    fusions
        .into_iter()
        .try_for_each(|fusion| check(&x, &w, None, fusion).with_context(|| format!("{fusion:?}")))
}

/// Whole tiles of several octets are finished by the GEMM, and split ones by whatever adds them up.
fn on_split_tiles(device: &Device) -> Result<()> {
    for (m, k) in [(70, 64), (20, 1152)] {
        let w = device.upload_weight(Matrix::real(DType::Q4_0, [48, k], 4)?.view()?)?;
        check(&activations(device, m, k)?, &w, None, Fusion { y: DType::BF16, ..EVERYTHING })?;
    }
    Ok(())
}

/// The first tile of tokens and the first row group are whole, and the others are not.
fn on_the_widest_tiles(device: &Device) -> Result<()> {
    let (x, f32) = (activations(device, 250, 64)?, Some(DType::F32));
    let fusions = [
        Fusion { activation: Some(Activation::Silu), ..NOTHING },
        Fusion { activation: Some(Activation::GeluTanh), gate: f32, y: DType::F16, ..NOTHING },
        Fusion { bias: Some(DType::F16), residual: f32, ..NOTHING },
        Fusion { gate: f32, residual: f32, ..NOTHING },
    ];
    for (dtype, rows) in [(DType::Q4_0, 32), (DType::F16, 48)] {
        let w = device.upload_weight(Matrix::real(dtype, [rows + 3, 64], 4)?.view()?)?;
        fusions.into_iter().try_for_each(|fusion| {
            check(&x, &w, None, fusion).with_context(|| format!("{fusion:?} on {w:?}"))
        })?;
    }
    Ok(())
}

fn in_place(device: &Device) -> Result<()> {
    let (x, w) = (
        activations(device, 3, 64)?,
        device.upload_weight(Matrix::real(DType::Q8_0, [19, 64], 5)?.view()?)?,
    );
    let before = gaussian(3 * 19, 6)?;
    for kernel in kernels(device, &w) {
        let mut y = device.upload(&before, &[3, 19])?;
        let fused = options(kernel).gate(&y).residual(&y);
        device.matmul_with(&x, &w, &mut y, &fused)?;
        let expected: Vec<_> =
            multiply(&x, &w, kernel)?.iter().zip(&before).map(|(sum, y)| sum * y + y).collect();
        approx::assert_relative_eq!(y.to_vec::<f32>()?[..], expected[..], epsilon = 1e-6);
    }
    Ok(())
}

fn without_columns(device: &Device) -> Result<()> {
    let w = Weight::raw(device.zeros(DType::Q4_0, &[5, 0])?)?;
    check(&device.zeros(DType::F16, &[3, 0])?, &w, None, EVERYTHING)
}

fn bad_operands_are_refused(device: &Device) -> Result<()> {
    let floats = |shape: &[usize]| device.zeros(DType::F32, shape);
    let (x, w, around) = (floats(&[2, 8])?, Weight::raw(floats(&[32, 8])?)?, floats(&[3, 32])?);
    let y = around.narrow(0, 0..2)?;
    let refused = |options: MatmulOptions, phrase| {
        assert_refused(device.matmul_with(&x, &w, &mut y.clone(), &options), phrase)
    };
    refused(
        options(None).bias(&floats(&[1, 32])?),
        "the bias has shape [1, 32], but must have [32]",
    );
    refused(options(None).bias(&y.narrow(0, 0..1)?.reshape(&[32])?), "overlaps the bias");
    refused(options(None).gate(&floats(&[32])?), "the gate has shape [32], but must have [2, 32]");
    refused(options(None).gate(&device.zeros(DType::Q8_0, &[2, 32])?), "take the gate in Q8_0");
    refused(options(None).residual(&around.narrow(0, 1..3)?), "overlaps the residual");
    Ok(())
}
