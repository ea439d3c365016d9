//! Tensor cores for weights that they can't read as they are, and weights that ops can write to.

use anyhow::{Context, Result};
use qgemm::blocks::{BlockMXFP4, BlockQ2K, BlockQ4_0};
use qgemm::{DType, Device, MatmulOptions, Tier, WEIGHT_TYPES, Weight, f16};
use workload::gaussian;

use crate::oracle::{
    Matrix, Oracle, check_product, is_tensor_gemm, kernels, options, uses_tensor_cores,
};

crate::cases! {
    Everywhere: in_place_and_back, too_large_for_an_f16, too_small_for_an_f16;
    Kernels: many_tokens_take_tensor_cores, a_weight_that_the_op_before_writes;
    Gpu: several_panels;
}

fn in_place_and_back(device: &Device) -> Result<()> {
    for &dtype in WEIGHT_TYPES {
        let matrix = Matrix::real(dtype, [35, 768], 1)?;
        let tensor = device.upload_tensor(matrix.view()?)?;
        let w = Weight::repack(tensor.clone())?;
        assert!(w.to_bytes()? == matrix.bytes && !w.exceeds_f16(), "{w:?}");
        check_product(
            device,
            &gaussian(768, 2)?,
            &matrix,
            &Weight::repacked(tensor, false)?,
            None,
        )?;
    }
    Ok(())
}

/// No row group and no chunk need be whole.
fn many_tokens_take_tensor_cores(device: &Device) -> Result<()> {
    let has_bf16 = device.info().tier > Some(Tier::Sm75);
    for &dtype in WEIGHT_TYPES.iter().filter(|&&dtype| dtype != DType::F32) {
        let columns = 91_usize.next_multiple_of(dtype.block_values());
        let (matrix, x) = (Matrix::real(dtype, [19, columns], 3)?, gaussian(40 * columns, 4)?);
        for w in matrix.upload(device)? {
            let chosen = device.matmul_kernel(DType::F32, 40, &w);
            assert_eq!(is_tensor_gemm(&chosen), dtype != DType::BF16 || has_bf16, "{w:?}");
            check_product(device, &x, &matrix, &w, None).with_context(|| format!("{w:?}"))?;
        }
    }
    Ok(())
}

/// Adds the product to zeros in place, where a row that two kernels stored would be there twice.
fn check_in_place(device: &Device, matrix: &Matrix, exceeds_f16: bool) -> Result<()> {
    let ([n, k], layouts) = (matrix.shape, matrix.upload(device)?);
    assert_eq!(layouts[0].exceeds_f16(), exceeds_f16 && device.info().tier.is_some());
    for m in [1, 40] {
        let values = gaussian(m * k, 5)?;
        let (x, oracle) = (device.upload(&values, &[m, k])?, Oracle::new(&values, m, matrix)?);
        for w in &layouts {
            for kernel in kernels(device, w)
                .into_iter()
                .filter(|kernel| kernel.is_none() || uses_tensor_cores(kernel))
            {
                let mut y = device.zeros(DType::F32, &[m, n])?;
                let options: MatmulOptions = options(kernel).residual(&y);
                device.matmul_with(&x, w, &mut y, &options)?;
                let checked = oracle.check(&y.to_vec()?, &x, w, kernel);
                checked.with_context(|| format!("{kernel:?} on {m} tokens and {w:?}"))?;
            }
        }
    }
    Ok(())
}

/// One block of the second row group is, and the groups around it are as usual.
fn too_large_for_an_f16(device: &Device) -> Result<()> {
    let mut matrix = Matrix::real(DType::Q4_0, [48, 1024], 6)?;
    let huge = BlockQ4_0 { d: f16::MAX, qs: [0x2F; 16] };
    matrix.bytes[(20 * 32 + 3) * size_of_val(&huge)..][..size_of_val(&huge)]
        .copy_from_slice(bytemuck::bytes_of(&huge));
    check_in_place(device, &matrix, true)?;

    let mut matrix = Matrix::real(DType::Q2_K, [48, 512], 6)?;
    let huge = BlockQ2K { scales: [0x1F; 16], qs: [0xE4; 64], d: f16::MAX, dmin: f16::ONE };
    matrix.bytes[41 * size_of_val(&huge)..][..size_of_val(&huge)]
        .copy_from_slice(bytemuck::bytes_of(&huge));
    check_in_place(device, &matrix, true)
}

/// MXFP4's scales go far past either end. A block of zeros fits, whatever its scale.
fn too_small_for_an_f16(device: &Device) -> Result<()> {
    let real = || Matrix::real(DType::MXFP4, [32, 128], 7);
    let with_row = |row: usize, change: &dyn Fn(&mut BlockMXFP4)| -> Result<Matrix> {
        let mut matrix = real()?;
        bytemuck::cast_slice_mut::<_, BlockMXFP4>(&mut matrix.bytes)[4 * row..][..4]
            .iter_mut()
            .for_each(change);
        Ok(matrix)
    };
    check_in_place(device, &with_row(3, &|block| block.e -= 60)?, true)?;
    check_in_place(device, &with_row(17, &|block| block.e += 110)?, true)?;
    check_in_place(device, &with_row(3, &|block| *block = BlockMXFP4 { e: 0, qs: [0; 16] })?, false)
}

/// The copy lets the next kernel start at once. If that read its weights early, the simulator would say so, and
/// a GPU could multiply the old ones.
fn a_weight_that_the_op_before_writes(device: &Device) -> Result<()> {
    let [n, k] = [32, 256];
    for dtype in [DType::Q4_0, DType::F16] {
        let matrix = Matrix::real(dtype, [n, k], 8)?;
        let [memory, spare] = [(); 2].map(|()| device.zeros(matrix.dtype, &[n, k]));
        let (memory, spare) = (memory?, spare?);
        Weight::upload_to(spare.clone(), &matrix.bytes)?;
        let words =
            |tensor: &qgemm::Tensor| tensor.view(0, DType::F32, &[matrix.bytes.len() / 4], None);
        for m in [1, 5, 40] {
            let w = Weight::upload_to(memory.clone(), &vec![0; matrix.bytes.len()])?;
            let values = gaussian(m * k, 10)?;
            let (x, mut y) = (device.upload(&values, &[m, k])?, device.zeros(DType::F32, &[m, n])?);
            device.copy(&words(&spare)?, &mut words(&memory)?)?;
            device.matmul(&x, &w, &mut y)?;
            Oracle::new(&values, m, &matrix)?.check(&y.to_vec()?, &x, &w, None)?;
        }
    }
    Ok(())
}

/// The last panel is shorter, and ends in the middle of a row group.
fn several_panels(device: &Device) -> Result<()> {
    let (rows, k) = (if crate::is_under_racecheck() { 70 } else { 17_003 }, 4096);
    for dtype in [DType::Q8_0, DType::F16, DType::IQ2_XS] {
        let matrix = Matrix::real(dtype, [rows, k], 11)?;
        for w in matrix.upload(device)? {
            check_product(device, &gaussian(33 * k, 12)?, &matrix, &w, None)?;
        }
    }
    Ok(())
}
