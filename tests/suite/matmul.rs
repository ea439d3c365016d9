//! Every matmul kernel, on every format, in awkward shapes and on awkward values.

use anyhow::{Context, Result};
use approx::assert_relative_eq;
use bytemuck::{cast_slice, pod_collect_to_vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use qgemm::blocks::BlockQ8_1;
use qgemm::gguf::TensorView;
use qgemm::{DType, Device, MatmulKernel, QUANTIZABLE_TYPES, WEIGHT_TYPES, Weight, f16, reference};
use workload::gaussian;

use crate::oracle::{
    Matrix, Oracle, check_product, is_tensor_gemm, kernels, multiply, options, poisoned,
    uses_tensor_cores,
};

crate::cases! {
    Everywhere: every_format, sixteen_bit_activations, every_small_batch, tiles_that_hang_over, lengths_no_warp_divides,
        floats_of_any_length, empty_shapes, random_shapes, views_with_gaps, batch_dimensions,
        sums_past_f16, one_large_activation, activations_near_the_ends_of_f32, nan_reaches_its_token_alone,
        nan_reaches_its_row_of_weights_alone, odd_numbers_of_blocks, every_f8;
    Kernels: more_rows_than_the_card_holds, sums_as_llama_cpp_stores_them, same_bits_every_time,
        every_tile_of_tokens, floats_in_clusters, whole_and_split_tiles;
    LargeGpu: tapered_tiles, tokens_in_bands;
}

pub fn quantized_types() -> impl Iterator<Item = DType> {
    WEIGHT_TYPES.iter().copied().filter(|dtype| dtype.is_quantized())
}

/// Picks among the kernels that can multiply a weight.
type Selection = fn(&Option<MatmulKernel>) -> bool;

const ALL: Selection = |_| true;
const CHOSEN: Selection = Option::is_none;
/// These promise to cope with any finite activations.
const TUNED: Selection = |&kernel| kernel != Some(MatmulKernel::Plain);
const TENSOR_CORES: Selection = uses_tensor_cores;
const TENSOR_GEMV: Selection = |&kernel| kernel == Some(MatmulKernel::GemvMma);
const TENSOR_GEMMS: Selection = is_tensor_gemm;

fn tuned_kernels(
    device: &Device,
    w: &Weight,
) -> impl Iterator<Item = Option<MatmulKernel>> + use<> {
    kernels(device, w).into_iter().filter(TUNED)
}

/// Checks some kernels on `w`, with `x` as each of `x_dtypes` that it can be.
fn check_values(
    device: &Device,
    x: &[f32],
    m: usize,
    w: &Matrix,
    selection: Selection,
    x_dtypes: &[DType],
) -> Result<()> {
    let (k, weights) = (w.shape[1], w.upload(device)?);
    // Tensor cores see the same bytes either way, so the long cases that are about them take one layout.
    let weights = if selection(&None) { &weights[..] } else { &weights[..1] };
    let runs_on = |weight| {
        kernels(device, weight).into_iter().filter(selection).map(move |kernel| (weight, kernel))
    };
    let runs: Vec<_> = weights.iter().flat_map(runs_on).collect();
    for &x_dtype in x_dtypes.iter().filter(|dtype| dtype.bytes_for(k).is_some() && !runs.is_empty())
    {
        let bytes = if x_dtype.is_quantized() {
            reference::quantize(x_dtype, x)
        } else {
            reference::narrow(x_dtype, x)
        }?;
        let oracle = Oracle::new(&reference::dequantize(x_dtype, &bytes)?, m, w)?;
        let x = device.upload_tensor(TensorView::new("x", x_dtype, &[m, k], &bytes)?)?;
        for &(weight, kernel) in &runs {
            let checked =
                multiply(&x, weight, kernel).and_then(|y| oracle.check(&y, &x, weight, kernel));
            checked.with_context(|| format!("{kernel:?} on {x:?} and {weight:?}"))?;
        }
    }
    Ok(())
}

fn check_with(
    device: &Device,
    dtype: DType,
    [m, n, k]: [usize; 3],
    selection: Selection,
    x_dtypes: &[DType],
) -> Result<()> {
    let seed = (m + 1000 * n + 1_000_000 * k) as u64;
    check_values(
        device,
        &gaussian(m * k, seed)?,
        m,
        &Matrix::real(dtype, [n, k], seed)?,
        selection,
        x_dtypes,
    )
}

const F32: &[DType] = &[DType::F32];
const BOTH: &[DType] = &[DType::F32, DType::Q8_1];

fn check(device: &Device, dtype: DType, shape: [usize; 3]) -> Result<()> {
    check_with(device, dtype, shape, ALL, BOTH)
}

fn every_format(device: &Device) -> Result<()> {
    WEIGHT_TYPES.iter().try_for_each(|&dtype| check(device, dtype, [3, 37, 512]))
}

fn sixteen_bit_activations(device: &Device) -> Result<()> {
    for dtype in [DType::Q4_0, DType::Q6_K, DType::F16, DType::BF16] {
        check_with(device, dtype, [3, 19, 256], ALL, &[DType::F16, DType::BF16])?;
    }
    check_with(device, DType::F32, [2, 5, 37], CHOSEN, &[DType::F16, DType::BF16])
}

fn every_small_batch(device: &Device) -> Result<()> {
    for dtype in quantized_types() {
        // The other formats only have such activations converted.
        let x_dtypes = if MatmulKernel::GemvDp4a.supports(dtype) { BOTH } else { F32 };
        (1..=9).try_for_each(|m| check_with(device, dtype, [m, 35, 512], CHOSEN, x_dtypes))?;
    }
    Ok(())
}

fn tiles_that_hang_over(device: &Device) -> Result<()> {
    check(device, DType::Q4_1, [65, 147, 160])?;
    check(device, DType::Q6_K, [66, 144, 256])
}

fn lengths_no_warp_divides(device: &Device) -> Result<()> {
    for k in [32, 96, 3200, 10944] {
        let dtypes = if k < 100 {
            &[DType::Q4_0, DType::Q5_0, DType::Q5_1, DType::Q8_0][..]
        } else {
            &[DType::Q4_0]
        };
        dtypes.iter().try_for_each(|&dtype| check(device, dtype, [1, 17, k]))?;
    }
    check_with(device, DType::Q5_K, [2, 17, 17 * 256], CHOSEN, BOTH)
}

/// A kernel that took blocks two at a time, or a super-block at a time, would go past these rows.
fn odd_numbers_of_blocks(device: &Device) -> Result<()> {
    for dtype in [DType::IQ4_NL, DType::MXFP4, DType::NVFP4, DType::Q2_0, DType::Q1_0] {
        for [m, n, blocks] in
            [[1, 1, 1], [3, 35, 3], [70, 1, 3], [1, 35, 9], [9, 35, 1], [70, 35, 9]]
        {
            check_with(device, dtype, [m, n, blocks * dtype.block_values()], CHOSEN, F32)?;
        }
    }
    Ok(())
}

/// Each row has one of the 256 numbers, the NaNs among them, in one of its columns.
fn every_f8(device: &Device) -> Result<()> {
    let (dtype, numbers) = (DType::F8_E4M3, Vec::from_iter(0..=u8::MAX));
    let bytes = (0..256 * 64).map(|i| if i % 64 == i / 64 % 64 { numbers[i / 64] } else { 0 });
    let (w, x) = (
        Matrix { dtype, shape: [256, 64], bytes: bytes.collect() },
        device.upload(&[1_f32; 64], &[1, 64])?,
    );
    let expected = reference::dequantize(dtype, &numbers)?;
    for weight in w.upload(device)? {
        for kernel in kernels(device, &weight) {
            for (found, &expected) in multiply(&x, &weight, kernel)?.into_iter().zip(&expected) {
                assert!(
                    found == expected || found.is_nan() && expected.is_nan(),
                    "{kernel:?}: {found} for {expected}"
                );
            }
        }
    }
    Ok(())
}

fn floats_of_any_length(device: &Device) -> Result<()> {
    for dtype in [DType::F32, DType::F16, DType::BF16, DType::F8_E4M3] {
        [[1, 1, 1], [9, 5, 33], [17, 9, 101]]
            .into_iter()
            .try_for_each(|shape| check(device, dtype, shape))?;
    }
    Ok(())
}

fn empty_shapes(device: &Device) -> Result<()> {
    for dtype in [DType::Q4_0, DType::Q6_K, DType::F16] {
        [[0, 16, 256], [2, 0, 256], [2, 19, 0], [0, 0, 0]]
            .into_iter()
            .try_for_each(|shape| check(device, dtype, shape))?;
    }
    Ok(())
}

fn random_shapes(device: &Device) -> Result<()> {
    let config = Config {
        cases: 16,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 64,
        ..Config::default()
    };
    let shapes = (select(WEIGHT_TYPES), 1..20_usize, 1..80_usize, 1..800_usize);
    let outcome = TestRunner::new(config).run(&shapes, |(dtype, m, n, k)| {
        let checked = check(device, dtype, [m, n, k.next_multiple_of(dtype.block_values())]);
        checked.map_err(|error| TestCaseError::fail(format!("{error:#}")))
    });
    Ok(outcome?)
}

/// Each block of a GEMV then has several row groups, and some warps several super-blocks.
fn more_rows_than_the_card_holds(device: &Device) -> Result<()> {
    use MatmulKernel::{GemvDirect, GemvDp2a, GemvMma};
    let cases = [
        (GemvDp2a, DType::Q4_0, 1, [4500, 4352]),
        (GemvDirect, DType::Q4_K, 4, [26_000, 1024]),
        (GemvMma, DType::Q5_0, 5, [4400, 4160]),
    ];
    let affordable = if crate::runs_large_shapes(device) { cases.len() } else { 1 };
    for (kernel, dtype, m, shape) in cases.into_iter().take(affordable) {
        let w = Matrix::real(dtype, shape, 3)?;
        check_product(
            device,
            &gaussian(m * shape[1], 4)?,
            &w,
            &device.upload_weight(w.view()?)?,
            Some(kernel),
        )?;
    }
    Ok(())
}

/// Each number of tokens has a kernel of its own, for each format. K is long enough to go round the rings.
fn every_tile_of_tokens(device: &Device) -> Result<()> {
    // The rare formats have no such kernels of their own.
    let is_rare = |dtype: DType| dtype.is_quantized() && !MatmulKernel::GemvDirect.supports(dtype);
    for &dtype in WEIGHT_TYPES.iter().filter(|&&dtype| !is_rare(dtype)) {
        let k = 704_usize.next_multiple_of(dtype.block_values());
        for (m, selection) in [
            (7, TENSOR_GEMV),
            (9, TENSOR_CORES),
            (31, TENSOR_GEMMS),
            (50, TENSOR_GEMMS),
            (70, TENSOR_GEMMS),
            (100, TENSOR_GEMMS),
        ] {
            check_with(device, dtype, [m, 32, k], selection, F32)?;
        }
    }
    Ok(())
}

/// Stripes that cross from one tile to the next; more than eight to a tile; after a wave of whole tiles
/// of each size; and in two and three cohorts. The longest tokens are more than `pack` keeps in registers.
fn whole_and_split_tiles(device: &Device) -> Result<()> {
    let mut cases = vec![
        (DType::Q4_0, [17, 3344, 1088]),
        (DType::Q6_K, [70, 272, 2560]),
        (DType::F16, [3, 48, 16_448]),
        (DType::Q8_0, [130, 32, 1088]),
        (DType::BF16, [260, 16, 1088]),
    ];
    if crate::runs_large_shapes(device) {
        cases.extend([(DType::Q4_0, [2, 25_392, 1600]), (DType::Q4_1, [2, 34_320, 1600])]);
    }
    cases
        .into_iter()
        .try_for_each(|(dtype, shape)| check_with(device, dtype, shape, TENSOR_GEMMS, F32))
}

/// Two tiles of tokens share their weights. K goes round both rings, and is long enough to be split in the last case.
fn floats_in_clusters(device: &Device) -> Result<()> {
    for (dtype, shape) in [
        (DType::F16, [250, 144, 704]),
        (DType::BF16, [256, 16, 128]),
        (DType::F16, [200, 32, 3072]),
    ] {
        check_with(device, dtype, shape, CHOSEN, &[DType::F32, dtype])?;
    }
    Ok(())
}

/// The tiles of the last round have fewer rows, so some warpgroups only pass the stages on.
fn tapered_tiles(device: &Device) -> Result<()> {
    check_with(device, DType::Q4_0, [17, 50_000, 64], CHOSEN, F32)?;
    check_with(device, DType::Q4_K, [500, 14_320, 512], CHOSEN, F32)?;
    check_with(device, DType::F16, [500, 12_000, 256], CHOSEN, F32)
}

/// So many tokens that they don't all stay in the L2 cache.
fn tokens_in_bands(device: &Device) -> Result<()> {
    check_with(device, DType::F16, [4000, 1400, 2304], CHOSEN, F32)?;
    check_with(device, DType::Q4_K, [33_000, 600, 256], CHOSEN, F32)
}

/// All three matrices are windows of wider ones, and no row is aligned any better than it must be.
fn views_with_gaps(device: &Device) -> Result<()> {
    let [m, n, k] = [5, 21, 256];
    for &dtype in WEIGHT_TYPES {
        let (values, matrix, unit) =
            (gaussian(m * k, 5)?, Matrix::real(dtype, [n, k], 6)?, dtype.block_values());
        let mut x = poisoned(device, DType::F32, &[m, k + 3])?.narrow(1, 1..k + 1)?;
        let mut w = poisoned(device, dtype, &[n, k + 3 * unit])?.narrow(1, unit..k + unit)?;
        x.write(&values)?;
        w.write_bytes(&matrix.bytes)?;
        let weights = [Weight::raw(w)?, device.upload_weight(matrix.view()?)?];
        for (w, kernel) in weights
            .iter()
            .flat_map(|w| kernels(device, w).into_iter().map(move |kernel| (w, kernel)))
        {
            let around = poisoned(device, DType::F32, &[m + 2, n + 5])?;
            let mut y = around.narrow(0, 1..m + 1)?.narrow(1, 2..n + 2)?;
            device.matmul_with(&x, w, &mut y, &options(kernel))?;
            Oracle::new(&values, m, &matrix)?.check(&y.to_vec()?, &x, w, kernel)?;
            assert_eq!(
                around.to_vec::<f32>()?.iter().filter(|value| !value.is_nan()).count(),
                m * n
            );
        }
    }
    Ok(())
}

fn batch_dimensions(device: &Device) -> Result<()> {
    let (x, w) = (gaussian(64 * 32 * 32, 7)?, Matrix::real(DType::Q8_0, [16, 32], 8)?);
    let oracle = Oracle::new(&x, 64 * 32, &w)?;
    let (x, w) = (device.upload(&x, &[64, 32, 1, 32])?, device.upload_weight(w.view()?)?);
    oracle.check(&multiply(&x, &w, None)?, &x, &w, None)
}

pub fn constant_weights(dtype: DType, value: f32, shape: [usize; 2]) -> Result<Matrix> {
    Ok(Matrix {
        dtype,
        shape,
        bytes: reference::quantize(dtype, &vec![value; shape[0] * shape[1]])?,
    })
}

/// Q8_1's own sum is infinite here.
fn sums_past_f16(device: &Device) -> Result<()> {
    let floats = device.upload(&[4096.0_f32; 32], &[1, 32])?;
    let mut blocks = device.zeros(DType::Q8_1, &[1, 32])?;
    device.quantize(&floats, &mut blocks)?;
    assert!(blocks.to_vec::<BlockQ8_1>()?[0].s.is_infinite());
    for dtype in [DType::Q4_0, DType::Q4_1, DType::Q5_0, DType::Q5_1] {
        let w = device.upload_weight(constant_weights(dtype, 1.0, [1, 32])?.view()?)?;
        for kernel in tuned_kernels(device, &w) {
            assert_relative_eq!(multiply(&floats, &w, kernel)?[0], 131_072.0, max_relative = 1e-3);
            assert_relative_eq!(multiply(&blocks, &w, kernel)?[0], 131_072.0, max_relative = 1e-3);
        }
    }
    Ok(())
}

fn one_large_activation(device: &Device) -> Result<()> {
    let w = device.upload_weight(constant_weights(DType::Q4_0, 0.01, [16, 64])?.view()?)?;
    for m in [1, 8, 9, 63, 64, 512] {
        let x: Vec<f32> =
            (0..m * 64).map(|i| if i % 64 == i / 64 % 64 { 1e5 } else { 0.0 }).collect();
        for kernel in tuned_kernels(device, &w) {
            let y = multiply(&device.upload(&x, &[m, 64])?, &w, kernel)?;
            assert_relative_eq!(y[..], vec![1000.0; m * 16][..], max_relative = 1e-3);
        }
    }
    Ok(())
}

fn activations_near_the_ends_of_f32(device: &Device) -> Result<()> {
    for (dtype, factor) in
        quantized_types().flat_map(|dtype| [(dtype, 1e36), (dtype, 1e-30), (dtype, 0.0)])
    {
        let x: Vec<_> = gaussian(256, 9)?.iter().map(|value| value * factor).collect();
        check_values(device, &x, 1, &Matrix::real(dtype, [16, 256], 10)?, TUNED, F32)?;
    }
    Ok(())
}

/// Checks which of the outputs of `x` and `w` are NaN, on both layouts and with every kernel.
fn check_nans(device: &Device, x: TensorView<'_>, w: &Matrix, expected: &[bool]) -> Result<()> {
    let x = device.upload_tensor(x)?;
    for weight in w.upload(device)? {
        for kernel in kernels(device, &weight) {
            let is_nan: Vec<_> =
                multiply(&x, &weight, kernel)?.iter().map(|y| y.is_nan()).collect();
            assert_eq!(is_nan, expected, "{kernel:?} on {x:?} and {weight:?}");
        }
    }
    Ok(())
}

fn nan_reaches_its_token_alone(device: &Device) -> Result<()> {
    let mut x = gaussian(3 * 256, 11)?;
    x[256 + 5] = f32::NAN;
    let (blocks, expected) =
        (reference::quantize(DType::Q8_1, &x)?, [[false; 16], [true; 16], [false; 16]].concat());
    for dtype in [DType::Q4_0, DType::Q5_1, DType::Q4_K, DType::Q6_K] {
        let w = Matrix::real(dtype, [16, 256], 12)?;
        for (x_dtype, bytes) in [(DType::F32, cast_slice(&x)), (DType::Q8_1, &blocks[..])] {
            check_nans(device, TensorView::new("x", x_dtype, &[3, 256], bytes)?, &w, &expected)?;
        }
    }
    Ok(())
}

fn nan_reaches_its_row_of_weights_alone(device: &Device) -> Result<()> {
    let (x, mut values, shape) = (gaussian(256, 11)?, gaussian(16 * 256, 12)?, [16, 256]);
    values[3 * 256 + 40] = f32::NAN;
    let expected: Vec<_> = (0..16).map(|row| row == 3).collect();
    for dtype in quantized_types().filter(|dtype| QUANTIZABLE_TYPES.contains(dtype)) {
        let w = Matrix { dtype, shape, bytes: reference::quantize(dtype, &values)? };
        let x = TensorView::new("x", DType::F32, &[1, 256], cast_slice(&x))?;
        check_nans(device, x, &w, &expected)?;
    }
    Ok(())
}

/// llama.cpp's CUDA code stores the sum of the floats in `s`, where its CPU code stores `d · Σq`.
fn sums_as_llama_cpp_stores_them(device: &Device) -> Result<()> {
    let [m, n, k] = [2, 64, 256];
    let values = gaussian(m * k, 13)?;
    let ours: Vec<BlockQ8_1> = pod_collect_to_vec(&reference::quantize(DType::Q8_1, &values)?);
    let with_sum = |(block, values): (&BlockQ8_1, &[f32])| BlockQ8_1 {
        s: f16::from_f32(values.iter().sum()),
        ..*block
    };
    let theirs: Vec<_> = ours.iter().zip(values.chunks(32)).map(with_sum).collect();
    assert_ne!(ours, theirs);
    let (ours, theirs) = (device.upload(&ours, &[m, k])?, device.upload(&theirs, &[m, k])?);
    for dtype in quantized_types() {
        let matrix = Matrix::real(dtype, [n, k], 14)?;
        let w = device.upload_weight(matrix.view()?)?;
        for kernel in kernels(device, &w) {
            let y = multiply(&theirs, &w, kernel)?;
            if (kernel, dtype) == (Some(MatmulKernel::Plain), DType::Q4_0) {
                // Only the compensation formula reads `s`. The codes' rounding errors are then weighted
                // by q rather than by q − 8, as in llama.cpp, so llama.cpp's limit applies.
                let expected = reference::matmul(&values, dtype, &matrix.bytes, [m, n, k])?;
                assert!(reference::Accuracy::of(&y, &expected)?.nmse < 5e-4);
            } else {
                assert_eq!(y, multiply(&ours, &w, kernel)?, "{kernel:?} on {dtype}");
            }
        }
    }
    Ok(())
}

fn same_bits_every_time(device: &Device) -> Result<()> {
    let x = device.upload(&gaussian(2 * 4096, 15)?, &[2, 4096])?;
    let w = device.upload_weight(Matrix::real(DType::Q4_K, [64, 4096], 16)?.view()?)?;
    for kernel in kernels(device, &w) {
        let first = multiply(&x, &w, kernel)?;
        for _ in 0..3 {
            assert_eq!(multiply(&x, &w, kernel)?, first, "{kernel:?}");
        }
    }
    Ok(())
}
