//! Marlin's format, through the production kernels and every step of the ladder.

use anyhow::{Context, Result};
use bytemuck::pod_collect_to_vec;
use qgemm::marlin::{GroupSize, Matrix};
use qgemm::{DType, Device, MatmulKernel, Tier, f16, reference};
use workload::{download, gaussian, real_weights, upload_as};

use crate::api::assert_refused;
use crate::oracle::{self, Oracle, kernels, multiply, options, poisoned, uses_tensor_cores};

crate::cases! {
    Everywhere: every_size_of_group, any_shape, every_type_of_activations, scales_outside_f16,
        large_activations, quantizing_known_values, bad_input_is_refused;
    Kernels: long_rows, every_tile_of_tokens, stripes_of_step_7,
        step_7_is_chosen_for_a_few_f16_tokens, kernels_read_one_layout;
}

type Selection = fn(&Option<MatmulKernel>) -> bool;

pub const ALL: Selection = |_| true;
const PRODUCTION: Selection = uses_tensor_cores;

/// Checks some of the kernels of both layouts, with `values` rounded to `dtype`.
pub fn check(
    device: &Device,
    matrix: &Matrix,
    values: &[f32],
    dtype: DType,
    selection: Selection,
) -> Result<()> {
    let shape = [matrix.rows(), matrix.columns()];
    let tokens = values.len() / shape[1];
    let x = upload_as(device, dtype, values, &[tokens, shape[1]])?;
    let floats = oracle::Matrix {
        dtype: DType::F32,
        shape,
        bytes: pod_collect_to_vec(&matrix.dequantize()?),
    };
    let oracle = Oracle::new(&download(&x)?, tokens, &floats)?;
    for w in [device.upload_marlin(matrix)?, device.upload_marlin_for(matrix, MatmulKernel::Step2)?]
    {
        // The cpu device has only its own choice.
        let is_wanted = |kernel: &_| selection(kernel) || device.info().tier.is_none();
        for kernel in kernels(device, &w).into_iter().filter(is_wanted) {
            let checked = multiply(&x, &w, kernel).and_then(|y| oracle.check(&y, &x, &w, kernel));
            checked.with_context(|| format!("{kernel:?} on {x:?} and {w:?} from {matrix:?}"))?;
        }
    }
    Ok(())
}

fn real(shape: [usize; 2], size: GroupSize, scales: DType, factor: f32) -> Result<Matrix> {
    let values: Vec<f32> = pod_collect_to_vec(&real_weights(DType::F32, shape, 1)?);
    Ok(Matrix::quantize(
        &values.iter().map(|value| value * factor).collect::<Vec<_>>(),
        shape,
        size,
        scales,
    )?)
}

fn check_shape(
    device: &Device,
    [m, n, k]: [usize; 3],
    size: GroupSize,
    selection: Selection,
) -> Result<()> {
    check(
        device,
        &real([n, k], size, DType::F16, 1.0)?,
        &gaussian(m * k, 2)?,
        DType::F16,
        selection,
    )
}

fn every_size_of_group(device: &Device) -> Result<()> {
    GroupSize::ALL.iter().try_for_each(|&size| check_shape(device, [3, 37, 384], size, ALL))
}

fn any_shape(device: &Device) -> Result<()> {
    for (shape, size) in [
        ([1, 1, 1], GroupSize::G32),
        ([2, 17, 131], GroupSize::G128),
        ([17, 3, 70], GroupSize::Row),
        ([1, 130, 40], GroupSize::G64),
    ] {
        check_shape(device, shape, size, ALL)?;
    }
    for [m, n, k] in [[0, 5, 64], [2, 0, 64], [2, 5, 0]] {
        let w = device.upload_marlin(&Matrix::quantize(
            &vec![1.0; n * k],
            [n, k],
            GroupSize::Row,
            DType::F16,
        )?)?;
        assert_eq!(multiply(&device.zeros(DType::F16, &[m, k])?, &w, None)?, vec![0.0; m * n]);
    }
    Ok(())
}

/// Several stages, spans and steps, of which the last is short.
fn long_rows(device: &Device) -> Result<()> {
    check_shape(device, [1, 20, 4480], GroupSize::G32, ALL)
}

fn every_tile_of_tokens(device: &Device) -> Result<()> {
    check_shape(device, [20, 16, 1152], GroupSize::G128, PRODUCTION)?;
    let sizes = [GroupSize::G32, GroupSize::G64, GroupSize::G128].into_iter().cycle();
    let mut cases = [9, 31, 50, 70, 100, 200].into_iter().zip(sizes);
    cases.try_for_each(|(m, size)| check_shape(device, [m, 21, 256], size, PRODUCTION))
}

/// Stripes that cross from one tile to the next; after a wave of whole tiles; and in bands.
fn stripes_of_step_7(device: &Device) -> Result<()> {
    let mut shapes = [[3, 300, 1152], [1, 34_000, 1024], [40, 130, 1024]].into_iter();
    shapes.try_for_each(|shape| {
        check_shape(device, shape, GroupSize::G128, |&kernel| kernel == Some(MatmulKernel::Step7))
    })
}

/// Step 7 would narrow other types as they are, which large values don't survive.
fn step_7_is_chosen_for_a_few_f16_tokens(device: &Device) -> Result<()> {
    let w = device.upload_marlin(&real([16, 128], GroupSize::G128, DType::F16, 1.0)?)?;
    let is_chosen = |x, tokens| device.matmul_kernel(x, tokens, &w) == Some(MatmulKernel::Step7);
    assert_eq!(is_chosen(DType::F16, 16), device.info().tier >= Some(qgemm::Tier::Sm80));
    assert!(!is_chosen(DType::F16, 17) && !is_chosen(DType::BF16, 1) && !is_chosen(DType::F32, 1));
    Ok(())
}

fn every_type_of_activations(device: &Device) -> Result<()> {
    let matrix = real([18, 128], GroupSize::G128, DType::BF16, 1.0)?;
    [DType::F32, DType::BF16]
        .into_iter()
        .try_for_each(|dtype| check(device, &matrix, &gaussian(2 * 128, 3)?, dtype, ALL))
}

fn scales_outside_f16(device: &Device) -> Result<()> {
    for (scales, factor) in
        [(DType::F32, 1e-12), (DType::BF16, 1e20), (DType::F16, 1e5), (DType::F32, 0.0)]
    {
        let matrix = real([16, 128], GroupSize::G32, scales, factor)?;
        check(device, &matrix, &gaussian(2 * 128, 4)?, DType::F16, |&kernel| {
            kernel != Some(MatmulKernel::Step1)
        })?;
    }
    Ok(())
}

fn large_activations(device: &Device) -> Result<()> {
    let matrix = real([16, 128], GroupSize::G128, DType::F16, 1.0)?;
    // The ladder takes only what fits an f16, but must not overflow on the way either.
    let cases = [
        (1e36, DType::F32, PRODUCTION),
        (1e-30, DType::BF16, PRODUCTION),
        (15_000.0, DType::F16, ALL),
    ];
    for (factor, dtype, selection) in cases {
        let x: Vec<_> = gaussian(2 * 128, 5)?.iter().map(|value| value.abs() * factor).collect();
        check(device, &matrix, &x, dtype, selection)?;
    }
    Ok(())
}

fn quantizing_known_values(device: &Device) -> Result<()> {
    let mut values = [0.0; 34];
    values[..5].copy_from_slice(&[7.5, -7.5, 0.5, 1.5, -2.4]);
    values[32..].copy_from_slice(&[1.0, -0.25]);
    let matrix = Matrix::quantize(&values, [1, 34], GroupSize::G32, DType::F16)?;
    let (found, step) = (matrix.dequantize()?, f16::from_f32(2.0 / 15.0).to_f32());
    // The largest value needs code 16 and gets 15, and ties go to the even step.
    assert_eq!(found[..6], [7.0, -8.0, 0.0, 2.0, -2.0, 0.0]);
    assert_eq!(found[32..], [7.0 * step, -2.0 * step]);

    let x = upload_as(device, DType::F16, &[[1.0; 32], [0.0; 32]].concat()[..34], &[34])?;
    let mut y = poisoned(device, DType::F16, &[1])?;
    device.matmul(&x, &device.upload_marlin(&matrix)?, &mut y)?;
    assert_eq!(y.to_bytes()?, reference::narrow(DType::F16, &[-1.0])?);
    Ok(())
}

fn kernels_read_one_layout(device: &Device) -> Result<()> {
    use MatmulKernel::{
        GemmMma, GemmWgmma, GemvMma, Step1, Step2, Step3, Step4, Step5, Step6, Step7,
    };
    let matrix = real([16, 128], GroupSize::G128, DType::F16, 1.0)?;
    let (interleaved, plain) =
        (device.upload_marlin(&matrix)?, device.upload_marlin_for(&matrix, Step3)?);
    assert_eq!(device.matmul_kernels(&plain), [Step1, Step2, Step3, Step4, Step5]);
    let expected: &[_] = match device.info().tier {
        Some(Tier::Sm75) => &[GemvMma, GemmMma, Step6],
        Some(Tier::Sm80) => &[GemvMma, GemmMma, Step6, Step7],
        _ => &[GemvMma, GemmMma, GemmWgmma, Step6, Step7],
    };
    assert_eq!(device.matmul_kernels(&interleaved), expected);
    let (x, mut y) = (device.zeros(DType::F16, &[128])?, device.zeros(DType::F16, &[16])?);
    assert_refused(
        device.matmul_with(&x, &interleaved, &mut y, &options(Some(Step2))),
        "`upload_marlin_for`",
    );
    assert_refused(
        device.matmul_with(&x, &plain, &mut y, &options(Some(MatmulKernel::Plain))),
        "Marlin weights",
    );
    Ok(())
}

fn bad_input_is_refused(device: &Device) -> Result<()> {
    let quantize =
        |values: &[f32], scales| Matrix::quantize(values, [2, 2], GroupSize::G32, scales);
    assert_refused(quantize(&[1.0; 3], DType::F16), "3 values are not 2 rows of 2");
    assert_refused(quantize(&[1.0, 1.0, f32::NAN, 1.0], DType::F16), "the weight at [1, 0] is NaN");
    assert_refused(quantize(&[1e6; 4], DType::F16), "too large for F16 scales");
    assert_refused(quantize(&[1.0; 4], DType::Q8_0), "can't keep scales as Q8_0");
    assert_refused(
        Matrix::quantize(&[], [0, usize::MAX], GroupSize::G32, DType::F16),
        "at most 2147483647",
    );
    assert_refused("48".parse::<GroupSize>(), "the choices are 32, 64, 128, row");
    assert_refused(
        device.upload_marlin(&quantize(&[1.0; 4], DType::F32)?)?.to_bytes(),
        "can only be multiplied",
    );
    Ok(())
}
