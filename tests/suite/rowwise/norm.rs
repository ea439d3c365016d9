//! RMSNorm and LayerNorm.

use anyhow::{Context, Result};
use qgemm::{DType, Device, Norm};
use workload::gaussian;

use super::data::{Data, Draw};

crate::cases! {
    Everywhere: random_norms, rows_around_what_registers_hold, a_large_mean_does_not_cancel,
        squares_past_f16, constant_rows, fusing_changes_no_bit, more_rows_than_a_grid_axis,
        values_of_any_size, huge_rows_that_are_nearly_constant, a_fused_sum_of_huge_values,
        a_bias_brings_a_product_back_in_range, a_row_has_the_same_bits_beside_a_huge_one;
}

fn normalized(x: &[f64], columns: usize, centres: bool, epsilon: f32) -> Vec<f64> {
    let normalize = |row: &[f64]| {
        let mean = if centres { row.iter().sum::<f64>() / columns as f64 } else { 0.0 };
        let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / columns as f64;
        Vec::from_iter(row.iter().map(|x| (x - mean) / (variance + f64::from(epsilon)).sqrt()))
    };
    x.chunks(columns).flat_map(normalize).collect()
}

fn plain(centres: bool, epsilon: f32) -> Norm {
    if centres { Norm::layer(epsilon) } else { Norm::rms(epsilon) }
}

fn trial(device: &Device, draw: &mut Draw<'_>, shape: [usize; 4]) -> Result<()> {
    let (columns, centres, epsilon) = (shape[3], draw.rng.bool(), draw.pick(&[1e-12, 1e-5, 10.0]));
    let (x, residual) = (draw.input(&shape)?, draw.optional(&shape)?);
    let (gain, bias) = (draw.optional(&[columns])?, draw.optional(&[columns])?);
    let norm = gain.iter().fold(plain(centres, epsilon), |norm, gain| norm.gain(&gain.tensor));
    let norm = bias.iter().fold(norm, |norm, bias| norm.bias(&bias.tensor));

    let mut y = draw.output_for(&x)?;
    let input = if let Some(residual) = residual {
        let mut sum = draw.output_for(&residual)?;
        device.add_norm(&x.tensor, &residual.tensor, &norm, &mut sum.tensor, &mut y.tensor)?;
        let exact = x.values.iter().zip(&residual.values).map(|(x, residual)| x + residual);
        sum.check(&exact.collect::<Vec<_>>(), 0.0).context("the sum")?;
        sum.read()?
    } else {
        device.norm(&x.tensor, &norm, &mut y.tensor)?;
        x.values
    };
    let mut expected = normalized(&input, columns, centres, epsilon);
    for (i, y) in expected.iter_mut().enumerate() {
        *y *= gain.as_ref().map_or(1.0, |gain| gain.values[i % columns]);
        *y += bias.as_ref().map_or(0.0, |bias| bias.values[i % columns]);
    }
    y.check(&expected, 1.0)
}

fn random_norms(device: &Device) -> Result<()> {
    Draw::trials(device, 150, |draw| {
        let shape = draw.shape();
        trial(device, draw, shape)
    })
}

fn rows_around_what_registers_hold(device: &Device) -> Result<()> {
    for columns in [8192, 8200, 33000] {
        Draw::trials(device, 9, |draw| trial(device, draw, [1, 1, 2, columns]))
            .with_context(|| format!("{columns} columns"))?;
    }
    Ok(())
}

fn check_plain(x: &Data, centres: bool, epsilon: f32) -> Result<()> {
    let (device, shape) = (x.tensor.device(), x.tensor.shape());
    let mut y = Data::packed(device, x.tensor.dtype(), shape)?;
    device.norm(&x.tensor, &plain(centres, epsilon), &mut y.tensor)?;
    y.check(&normalized(&x.values, shape[shape.len() - 1], centres, epsilon), 1.0)
}

fn a_large_mean_does_not_cancel(device: &Device) -> Result<()> {
    let noise = gaussian(3 * 1000, 1)?;
    let x = Data::packed(device, DType::F32, &[3, 1000])?.fill(|i| 1e5 + noise[i])?;
    check_plain(&x, true, 0.0)
}

fn squares_past_f16(device: &Device) -> Result<()> {
    let x = Data::packed(device, DType::F16, &[2, 4096])?.fill(|i| [6e4, -5e4, 6e4][i % 3])?;
    [false, true].into_iter().try_for_each(|centres| check_plain(&x, centres, 1e-5))
}

/// Groups of a few lanes, of one warp and of two share their blocks, and the last rows don't fit a group.
fn values_of_any_size(device: &Device) -> Result<()> {
    let sizes = [2e19, 1.0, 3e38, 1e-25, 1e-42, 1e18];
    let shapes = [2, 40, 512, 1001, 2048, 8200].map(|columns| [sizes.len(), columns]);
    for (shape @ [_, columns], dtype) in
        shapes.into_iter().zip([DType::F32, DType::F32, DType::BF16].into_iter().cycle())
    {
        let x = Data::packed(device, dtype, &shape)?.fill(|i| {
            // A BF16 has no number as small as the smallest.
            let size: f32 = sizes[i / columns];
            [1.0, -1.0, 1.0, 0.5, 0.75][i % columns % 5]
                * if dtype == DType::F32 { size } else { size.max(1e-38) }
        })?;
        for (centres, epsilon) in
            [(false, 0.0), (true, 0.0), (false, 1e-44), (true, 1e-5), (false, 3e38)]
        {
            check_plain(&x, centres, epsilon).with_context(|| {
                format!("{columns} columns, centred {centres}, epsilon {epsilon:e}")
            })?;
        }
    }
    Ok(())
}

fn huge_rows_that_are_nearly_constant(device: &Device) -> Result<()> {
    let x = Data::packed(device, DType::F32, &[6, 777])?.fill(|i| {
        let (row, value) = (i / 777, [3e38_f32, -1.1e25, 1.3e10][i / 777 % 3]);
        if row >= 3 && i % 777 == 5 { value.next_up() } else { value }
    })?;
    check_plain(&x, true, 1e-5)
}

fn a_fused_sum_of_huge_values(device: &Device) -> Result<()> {
    for centres in [false, true] {
        let new = || Data::packed(device, DType::F32, &[1, 8200])?.fill(|i| [1e19, -1e19][i % 2]);
        let (mut x, mut residual) = (new()?, new()?);
        let [first, second] = [x.tensor.clone(), residual.tensor.clone()];
        device.add_norm(
            &first,
            &second,
            &plain(centres, 1e-5),
            &mut residual.tensor,
            &mut x.tensor,
        )?;
        residual.check(&[2e19, -2e19].repeat(4100), 0.0)?;
        x.check(&[1.0, -1.0].repeat(4100), 0.0)?;
    }
    Ok(())
}

fn a_bias_brings_a_product_back_in_range(device: &Device) -> Result<()> {
    let row = |values: [f32; 4]| Data::packed(device, DType::F32, &[4])?.fill(|i| values[i]);
    let (mut x, gain, bias) = (row([5.0, 0.0, 0.0, 0.0])?, row([2e38; 4])?, row([-3e38; 4])?);
    let norm = Norm::rms(0.0).gain(&gain.tensor).bias(&bias.tensor);
    device.norm(&x.tensor.clone(), &norm, &mut x.tensor)?;
    x.check(&[1e38, -3e38, -3e38, -3e38], 0.0)
}

fn a_row_has_the_same_bits_beside_a_huge_one(device: &Device) -> Result<()> {
    let noise = gaussian(2 * 100, 1)?;
    let first_row_beside = |size: f32| -> Result<_> {
        let mut x = Data::packed(device, DType::F32, &[2, 100])?
            .fill(|i| noise[i] * [1.0, size][i / 100])?;
        device.norm(&x.tensor.clone(), &Norm::layer(1e-5), &mut x.tensor)?;
        Ok(x.tensor.narrow(0, 0..1)?.to_bytes()?)
    };
    assert!(first_row_beside(1.0)? == first_row_beside(1e30)?);
    Ok(())
}

fn constant_rows(device: &Device) -> Result<()> {
    let x = Data::packed(device, DType::F32, &[2, 77])?.fill(|i| [0.0, 0.1][i / 77])?;
    [false, true].into_iter().try_for_each(|centres| check_plain(&x, centres, 1e-5))
}

fn fusing_changes_no_bit(device: &Device) -> Result<()> {
    let new = || Data::packed(device, DType::F16, &[3, 768]);
    let (x, residual, norm) = (new()?.gaussian(1)?, new()?.gaussian(2)?, Norm::layer(1e-5));
    let [mut sum, mut fused, mut apart] = [new()?.tensor, new()?.tensor, new()?.tensor];
    device.add_norm(&x.tensor, &residual.tensor, &norm, &mut sum, &mut fused)?;
    device.add(&x.tensor, &residual.tensor, &mut apart)?;
    assert!(sum.to_bytes()? == apart.to_bytes()?);
    device.norm(&sum, &norm, &mut apart)?;
    assert!(fused.to_bytes()? == apart.to_bytes()?);
    Ok(())
}

fn more_rows_than_a_grid_axis(device: &Device) -> Result<()> {
    let ones = Data::packed(device, DType::F16, &[65536, 1, 32])?.fill(|_| 1.0)?;
    check_plain(&ones, false, 0.25)
}
