//! The library's own choice of kernel keeps 16 bits of every activation, even beside an outlier.

use anyhow::{Context, Result};
use qgemm::{DType, Device, MatmulKernel, WEIGHT_TYPES, reference};
use workload::gaussian;

use crate::oracle::{Matrix, Oracle, multiply, precision};

crate::cases! {
    Everywhere: outliers_that_meet_zeros;
    Kernels: one_byte_is_not_enough, no_choice_rounds_to_bytes;
}

/// The one of each 32 columns that has the outliers.
fn is_outlier(column: usize) -> bool {
    column % 32 == column / 32 * 7 % 32
}

fn activations(tokens: usize, columns: usize) -> Result<Vec<f32>> {
    let mut x = gaussian(tokens * columns, tokens as u64)?;
    (0..x.len()).filter(|i| is_outlier(i % columns)).for_each(|i| x[i] = 100_f32.copysign(x[i]));
    Ok(x)
}

/// Real weights, with each one that meets an outlier as near zero as its format allows without changing any other.
fn weights(dtype: DType, shape: [usize; 2]) -> Result<Matrix> {
    let mut matrix = Matrix::real(dtype, shape, 1)?;
    let (size, values) = (dtype.block_bytes(), dtype.block_values());
    let own_bits = own_bits(dtype, &matrix.bytes)?;
    for (index, block) in matrix.bytes.chunks_mut(size).enumerate() {
        for value in (0..values).filter(|value| is_outlier((index * values + value) % shape[1])) {
            let with = |code: usize| {
                let mut block = block.to_vec();
                for (i, bit) in own_bits[value].iter().enumerate() {
                    block[bit / 8] = block[bit / 8] & !(1 << (bit % 8))
                        | u8::from(code >> i & 1 == 1) << (bit % 8);
                }
                block
            };
            // All the bits of a float are its own, and zeros make a zero.
            let codes = if dtype.is_quantized() { 1 << own_bits[value].len() } else { 1 };
            let magnitude = |block: &Vec<u8>| {
                reference::dequantize(dtype, block).unwrap()[value].abs().to_bits()
            };
            let nearest = (0..codes).map(with).min_by_key(magnitude).expect("there is a code");
            block.copy_from_slice(&nearest);
        }
    }
    Ok(matrix)
}

/// For each value of a block, the bits that change it and nothing else, as a few of `blocks` show them.
fn own_bits(dtype: DType, blocks: &[u8]) -> Result<Vec<Vec<usize>>> {
    let size = dtype.block_bytes();
    let (blocks, mut own) = (&blocks[..8 * size], vec![Vec::new(); dtype.block_values()]);
    let before = reference::dequantize(dtype, blocks)?;
    for bit in 0..8 * size {
        let mut flipped = blocks.to_vec();
        flipped.chunks_mut(size).for_each(|block| block[bit / 8] ^= 1 << (bit % 8));
        let after = reference::dequantize(dtype, &flipped)?;
        let mut changed =
            (0..after.len()).filter(|&i| after[i] != before[i]).map(|i| i % own.len());
        if let Some(value) = changed.next()
            && changed.all(|other| other == value)
        {
            own[value].push(bit);
        }
    }
    Ok(own)
}

/// The batch sizes reach each kernel that can be chosen, and the last three rows make no row group.
fn outliers_that_meet_zeros(device: &Device) -> Result<()> {
    for &dtype in WEIGHT_TYPES {
        let matrix = weights(dtype, [35, 256])?;
        let layouts = matrix.upload(device)?;
        for tokens in [1, 2, 4, 8, 16, 33] {
            let values = activations(tokens, 256)?;
            let (x, oracle) =
                (device.upload(&values, &[tokens, 256])?, Oracle::new(&values, tokens, &matrix)?);
            for w in &layouts {
                let checked = oracle
                    .check_to(&multiply(&x, w, None)?, precision(&x, w, None).with_outliers());
                checked.with_context(|| format!("{tokens} tokens on {w:?}"))?;
            }
        }
    }
    Ok(())
}

/// This shows that those inputs are hard ones.
fn one_byte_is_not_enough(device: &Device) -> Result<()> {
    let (matrix, values) = (weights(DType::Q4_0, [32, 256])?, activations(4, 256)?);
    let (x, w) = (device.upload(&values, &[4, 256])?, device.upload_weight(matrix.view()?)?);
    let expected = reference::matmul(&values, DType::Q4_0, &matrix.bytes, [4, 32, 256])?;
    let y = multiply(&x, &w, Some(MatmulKernel::GemvDp4a))?;
    assert!(reference::Accuracy::of(&y, &expected)?.nmse > 1e-2);
    Ok(())
}

fn no_choice_rounds_to_bytes(device: &Device) -> Result<()> {
    for shape in [[3, 96], [32, 96], [48, 256]] {
        for w in Matrix::real(DType::Q4_0, shape, 1)?.upload(device)? {
            let chosen = |x, tokens| device.matmul_kernel(x, tokens, &w).expect("it has kernels");
            for x in [DType::F32, DType::F16, DType::BF16] {
                assert!(
                    (1..600).all(|tokens| !chosen(x, tokens).rounds_to_bytes()),
                    "{x} on {w:?}"
                );
            }
            assert_eq!(chosen(DType::Q8_1, 1), MatmulKernel::GemvDp4a);
        }
    }
    Ok(())
}
