//! Sizes at which a 32-bit offset or a grid axis would wrap. Only a GPU gets through them in time.

use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use qgemm::gguf::TensorView;
use qgemm::{DType, Device, Weight, marlin, reference};
use workload::gaussian;

use crate::oracle::{Matrix, Oracle, kernels, multiply, options};

crate::cases! {
    LargeGpu: the_last_rows_of_huge_weights, the_last_tokens_of_a_huge_output, more_tokens_than_a_grid_axis,
        more_tokens_than_a_grid_axis_in_marlins_format;
}

/// What a card needs for these cases, one at a time.
pub const NEEDED_MEMORY: usize = 14 << 30;
pub static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// How many of a huge weight's rows to multiply: all of them, except under racecheck.
///
/// That tool takes up to a minute over 1,024 rows, so the whole would take hours. It watches only
/// shared memory, and the size is there to test offsets into global memory, which memcheck sees.
fn affordable_rows(rows: usize) -> usize {
    if crate::is_under_racecheck() { rows.min(1024) } else { rows }
}

fn the_last_rows_of_huge_weights(device: &Device) -> Result<()> {
    const LAST: usize = 128;
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let n = affordable_rows(256_000);
    // More than 2³¹ values, and then more than 2³² bytes.
    for (dtype, k) in [(DType::Q4_0, 12288), (DType::Q8_0, 16384), (DType::F16, 12288)] {
        let (last, x) = (Matrix::real(dtype, [LAST, k], 1)?, gaussian(k, 2)?);
        let raw = device.zeros(dtype, &[n, k])?;
        raw.narrow(0, n - LAST..n)?.write_bytes(&last.bytes)?;
        let mut weights = vec![Weight::raw(raw)?];
        if dtype.is_quantized() {
            let mut bytes = vec![0; last.bytes.len() / LAST * n];
            bytes
                .rchunks_mut(last.bytes.len())
                .take(1)
                .for_each(|end| end.copy_from_slice(&last.bytes));
            weights.push(device.upload_weight(TensorView::new("w", dtype, &[n, k], &bytes)?)?);
        }
        for (w, kernel) in weights
            .iter()
            .flat_map(|w| kernels(device, w).into_iter().map(move |kernel| (w, kernel)))
        {
            let token = device.upload(&x, &[1, k])?;
            let y = multiply(&token, w, kernel)?;
            assert!(y[..n - LAST].iter().all(|&y| y == 0.0));
            let checked = Oracle::new(&x, 1, &last)?.check(&y[n - LAST..], &token, w, kernel);
            checked.with_context(|| format!("{kernel:?} on {w:?}"))?;
        }
    }
    Ok(())
}

fn the_last_tokens_of_a_huge_output(device: &Device) -> Result<()> {
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let [m, n, k] = [8450, 256_000, 64];
    assert!(m * n > 1 << 31);
    let n = affordable_rows(n);
    let values = gaussian(m * k, 3)?;
    let (x, mut y) = (device.upload(&values, &[m, k])?, device.zeros(DType::F32, &[m, n])?);
    let mut last = y.narrow(0, m - 1..m)?;
    for dtype in [DType::Q4_0, DType::F16] {
        let matrix = Matrix::real(dtype, [n, k], 4)?;
        let (w, oracle) = (
            device.upload_weight(matrix.view()?)?,
            Oracle::new(&values[(m - 1) * k..], 1, &matrix)?,
        );
        for kernel in kernels(device, &w) {
            last.write(&vec![f32::NAN; n])?;
            device.matmul_with(&x, &w, &mut y, &options(kernel))?;
            oracle.check(&last.to_vec()?, &x, &w, kernel).with_context(|| format!("{kernel:?}"))?;
        }
    }

    let mut blocks = device.zeros(DType::Q8_0, &[m, n])?;
    let expected = reference::quantize(DType::Q8_0, &last.to_vec()?)?;
    device.quantize(&y, &mut blocks)?;
    assert!(blocks.narrow(0, m - 1..m)?.to_bytes()? == expected);
    device.dequantize(&blocks, &mut y)?;
    assert!(last.to_vec::<f32>()? == reference::dequantize(DType::Q8_0, &expected)?);
    Ok(())
}

fn more_tokens_than_a_grid_axis(device: &Device) -> Result<()> {
    let m = 16 * 65535 + 3;
    let (values, matrix) = (gaussian(m * 64, 5)?, Matrix::real(DType::Q4_0, [18, 64], 6)?);
    let (x, w) = (device.upload(&values, &[m, 64])?, device.upload_weight(matrix.view()?)?);
    let oracle = Oracle::new(&values, m, &matrix)?;
    kernels(device, &w)
        .into_iter()
        .try_for_each(|kernel| oracle.check(&multiply(&x, &w, kernel)?, &x, &w, kernel))
}

fn more_tokens_than_a_grid_axis_in_marlins_format(device: &Device) -> Result<()> {
    let matrix = marlin::Matrix::quantize(
        &gaussian(3 * 32, 7)?,
        [3, 32],
        marlin::GroupSize::G32,
        DType::F16,
    )?;
    crate::marlin::check(
        device,
        &matrix,
        &gaussian((65535 + 3) * 32, 8)?,
        DType::F16,
        crate::marlin::ALL,
    )
}
