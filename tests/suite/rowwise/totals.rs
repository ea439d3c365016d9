//! Sums, maxima and orders of rows.

use anyhow::{Context, Result};
use qgemm::{DType, Device, Order, Reduction};
use workload::gaussian;

use super::data::{Data, Draw, Place};
use crate::api::assert_refused;
use crate::oracle::poisoned;

crate::cases! {
    Everywhere: random_totals, rows_of_several_tiles, the_ends_of_f32, orders_of_any_length, ties_and_nans, misuse_is_refused;
}

fn check_totals(
    device: &Device,
    x: &Data,
    mut output: impl FnMut(&[usize]) -> Result<Data>,
) -> Result<()> {
    let shape = x.tensor.shape();
    let (&columns, outer) = shape.split_last().context("a row")?;
    let (rows, typical_sum) = (|| x.values.chunks(columns), (columns as f64).sqrt());
    for reduction in [Reduction::Sum, Reduction::Mean, Reduction::Max] {
        let mut y = output(&[outer, &[1]].concat())?;
        device.reduce(reduction, &x.tensor, &mut y.tensor)?;
        let total = |row: &[f64]| match reduction {
            Reduction::Sum => row.iter().sum(),
            Reduction::Mean => row.iter().sum::<f64>() / columns as f64,
            _ => row.iter().copied().fold(f64::MIN, f64::max),
        };
        let floor = if reduction == Reduction::Sum { typical_sum } else { 1.0 / typical_sum };
        y.check(&Vec::from_iter(rows().map(total)), floor)
            .with_context(|| format!("{reduction:?}"))?;
    }

    let mut y = output(shape)?;
    device.l2_norm(&x.tensor, 1.5, &mut y.tensor)?;
    let length = |row: &[f64]| row.iter().map(|x| x * x).sum::<f64>().sqrt().max(1.5);
    y.check(
        &Vec::from_iter(
            rows().flat_map(|row| {
                std::iter::repeat(length(row)).zip(row).map(|(length, x)| x / length)
            }),
        ),
        0.0,
    )?;

    let mut y =
        Data::new(device, DType::F32, shape, Place::Window(1))?.fill(|i| x.values[i] as f32)?;
    device.cumulative_sum(&y.tensor.clone(), &mut y.tensor)?;
    let sums = rows().flat_map(|row| {
        row.iter().scan(0.0, |sum, x| {
            *sum += x;
            Some(*sum)
        })
    });
    y.check(&Vec::from_iter(sums), typical_sum).context("cumulative sum")
}

fn random_totals(device: &Device) -> Result<()> {
    Draw::trials(device, 30, |draw| {
        let shape = draw.shape();
        check_totals(device, &draw.input(&shape)?, |shape| draw.output(shape))
    })
}

fn rows_of_several_tiles(device: &Device) -> Result<()> {
    let x = Data::packed(device, DType::F32, &[2, 17_001])?.gaussian(1)?;
    check_totals(device, &x, |shape| Data::new(device, DType::F32, shape, Place::Window(1)))
}

fn the_ends_of_f32(device: &Device) -> Result<()> {
    let x = device.upload(&[3e37_f32, -4e37, 3e-30, 4e-30, 3e38, 3e38, f32::NAN, 1.0], &[4, 2])?;
    let mut y = Data::packed(device, DType::F32, &[3, 2])?;
    device.l2_norm(&x.narrow(0, 0..3)?, 0.0, &mut y.tensor)?;
    y.check(&[0.6, -0.8, 0.6, 0.8, 0.5_f64.sqrt(), 0.5_f64.sqrt()], 0.0)?;

    let mut y = Data::packed(device, DType::F32, &[2, 1])?;
    for reduction in [Reduction::Mean, Reduction::Max] {
        device.reduce(reduction, &x.narrow(0, 2..4)?, &mut y.tensor)?;
        y.check(&[3e38, f64::NAN], 0.0)?;
    }
    device.reduce(Reduction::Sum, &device.zeros(DType::F32, &[2, 0])?, &mut y.tensor)?;
    y.check(&[0.0; 2], 0.0)
}

fn sorted(
    device: &Device,
    values: &[f32],
    rows: usize,
    order: Order,
    wanted: usize,
) -> Result<Vec<i32>> {
    let mut y = poisoned(device, DType::I32, &[rows, wanted + 1])?.narrow(1, 1..wanted + 1)?;
    device.argsort(&device.upload(values, &[rows, values.len() / rows])?, order, &mut y)?;
    Ok(y.to_vec()?)
}

/// The values are so coarse that long rows have many ties.
fn orders_of_any_length(device: &Device) -> Result<()> {
    let longest = if crate::is_fast(device) { 151_936 } else { 4097 };
    for (rows, columns, wanted) in [
        (3, 1, 1),
        (3, 60, 60),
        (2, 384, 6),
        (1, 2048, 2048),
        (2, 2049, 1),
        (1, longest, 40),
        (1, longest, longest),
    ] {
        let values =
            Vec::from_iter(gaussian(rows * columns, 1)?.iter().map(|x| (x * 300.0).round() + 0.0));
        let (order, sign) =
            if columns % 3 == 0 { (Order::Ascending, 1.0) } else { (Order::Descending, -1.0) };
        let expected = values.chunks(columns).flat_map(|row| {
            let mut columns = Vec::from_iter(0..columns as i32);
            columns.sort_by_key(|&column| (sign * row[column as usize]) as i32);
            columns.into_iter().take(wanted)
        });
        assert!(
            sorted(device, &values, rows, order, wanted)? == Vec::from_iter(expected),
            "{wanted} of {columns}"
        );
    }
    Ok(())
}

fn ties_and_nans(device: &Device) -> Result<()> {
    let values = [f32::NAN, 0.0, f32::NEG_INFINITY, -0.0, -f32::NAN, f32::INFINITY, 0.0];
    assert_eq!(sorted(device, &values, 1, Order::Descending, 7)?, [5, 1, 3, 6, 2, 0, 4]);
    assert_eq!(sorted(device, &values, 1, Order::Ascending, 7)?, [2, 1, 3, 6, 5, 0, 4]);
    Ok(())
}

fn misuse_is_refused(device: &Device) -> Result<()> {
    let x = device.zeros(DType::F32, &[2, 3])?;
    assert_refused(
        device.argsort(&x, Order::Ascending, &mut device.zeros(DType::I32, &[2, 4])?),
        "or shorter ones",
    );
    assert_refused(device.argsort(&x, Order::Ascending, &mut x.clone()), "can't take y as F32");
    assert_refused(
        device.reduce(Reduction::Sum, &x, &mut device.zeros(DType::F32, &[2])?),
        "one value for each row",
    );
    assert_refused(device.l2_norm(&x, f32::NAN, &mut x.clone()), "epsilon must be zero or more");
    Ok(())
}
