//! The f32 ladder, at the edges of its tiles and steps.

use anyhow::{Context, Result};
use qgemm::{DType, Device, MatmulKernel, Tensor, Weight};
use workload::gaussian;

use crate::oracle::{Matrix, Oracle, check_product, multiply, poisoned};

crate::cases! {
    Kernels: tiles_that_hang_over, lengths_around_a_step, either_operand_unaligned,
        the_shapes_of_routers, large_batches_get_the_top_rung;
}

const UNTILED: &[MatmulKernel] = &[MatmulKernel::SgemmNaive, MatmulKernel::SgemmCoalesced];
const TILED: &[MatmulKernel] = &[
    MatmulKernel::SgemmTiled,
    MatmulKernel::SgemmStrips,
    MatmulKernel::SgemmRegisters,
    MatmulKernel::SgemmPipelined,
    MatmulKernel::SgemmSplitK,
];

/// A matrix among NaNs, whose rows each start `shift` values after a multiple of 16 bytes.
fn window(device: &Device, [lines, k]: [usize; 2], shift: usize) -> Result<Tensor> {
    let around = poisoned(device, DType::F32, &[lines, (shift + k + 1).next_multiple_of(4)])?;
    Ok(around.narrow(1, shift..shift + k)?)
}

fn check(
    device: &Device,
    rungs: &[MatmulKernel],
    [m, n, k]: [usize; 3],
    shifts @ [x_shift, w_shift]: [usize; 2],
) -> Result<()> {
    let (values, matrix) = (gaussian(m * k, 1)?, Matrix::real(DType::F32, [n, k], 2)?);
    let (mut x, mut w) = (window(device, [m, k], x_shift)?, window(device, [n, k], w_shift)?);
    x.write(&values)?;
    w.write_bytes(&matrix.bytes)?;
    let (w, oracle) = (Weight::raw(w)?, Oracle::new(&values, m, &matrix)?);
    rungs.iter().try_for_each(|&rung| {
        oracle
            .check(&multiply(&x, &w, Some(rung))?, &x, &w, Some(rung))
            .with_context(|| format!("{rung} on m={m} n={n} k={k}, shifted by {shifts:?}"))
    })
}

fn tiles_that_hang_over(device: &Device) -> Result<()> {
    [[128, 128, 16], [129, 127, 20], [127, 129, 20], [130, 259, 17], [257, 1, 5], [1, 257, 5]]
        .into_iter()
        .try_for_each(|shape| check(device, TILED, shape, [0, 0]))
}

fn lengths_around_a_step(device: &Device) -> Result<()> {
    for k in [1, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 68] {
        for shifts in [[0, 0], [1, 3]] {
            check(device, &[UNTILED, TILED].concat(), [5, 9, k], shifts)?;
        }
    }
    Ok(())
}

fn either_operand_unaligned(device: &Device) -> Result<()> {
    [[2, 0], [0, 1]].into_iter().try_for_each(|shifts| check(device, TILED, [33, 35, 48], shifts))
}

/// Squares of both sizes, which from one to sixteen warps share.
fn the_shapes_of_routers(device: &Device) -> Result<()> {
    for shape in
        [[1, 1, 2048], [1, 35, 2880], [1, 2500, 300], [5, 9, 1100], [33, 17, 520], [70, 3, 4]]
    {
        check(device, &[MatmulKernel::SgemmSplitK], shape, [0, 0])?;
    }
    check(device, &[MatmulKernel::SgemmSplitK], [40, 9, 601], [1, 2])
}

fn large_batches_get_the_top_rung(device: &Device) -> Result<()> {
    let matrix = Matrix::real(DType::F32, [2176, 4], 3)?;
    let w = device.upload_weight(matrix.view()?)?;
    assert_eq!(device.matmul_kernel(DType::F32, 8, &w), Some(MatmulKernel::SgemmSplitK));
    assert_eq!(device.matmul_kernel(DType::F32, 512, &w), Some(MatmulKernel::SgemmPipelined));
    check_product(device, &gaussian(512 * 4, 4)?, &matrix, &w, None)
}
