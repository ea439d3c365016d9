//! Arguments that are empty, or wrong.

use anyhow::Result;
use fastrand::Rng;
use qgemm::{Activation, DType, Device, DeviceSpec, Norm, Rope, Softmax, Tensor, Weight};

use super::data::Data;
use crate::api::assert_refused;
use crate::oracle::private;

crate::cases! {
    Everywhere: empty_tensors, an_empty_table_has_no_row, wrong_arguments_are_named, overlaps_are_refused;
}

fn empty_tensors(device: &Device) -> Result<()> {
    for shape @ [tokens, heads, columns] in [[0, 2, 8], [2, 0, 8], [2, 2, 0]] {
        let new = |shape: &[usize]| device.zeros(DType::F16, shape);
        let (x, mut sum, mut y, row) = (new(&shape)?, new(&shape)?, new(&shape)?, new(&[columns])?);
        let (positions, indices) =
            (device.zeros(DType::I32, &[tokens])?, device.zeros(DType::I32, &[heads])?);
        let mut table = Data::packed(device, DType::F32, &[tokens, 3, columns])?.gaussian(1)?;
        device.add(&x, &row, &mut y)?;
        device.activate(Activation::Gelu, &x, &mut y)?;
        device.copy(&x.transpose(0, 2)?, &mut y)?;
        device.add_norm(&x, &x, &Norm::layer(0.0).gain(&row), &mut sum, &mut y)?;
        device.softmax(&x, &Softmax::default().mask(&new(&[2, columns])?).alibi(8.0), &mut y)?;
        device.rope(&x, &positions, &Rope::neox(1e4), &mut y)?;
        device.get_rows(&table.tensor, &indices, &mut y)?;
        device.set_rows(&x, &indices, &mut table.tensor)?;
        table.check(&table.values, 0.0)?;
    }
    Ok(())
}

fn an_empty_table_has_no_row(device: &Device) -> Result<()> {
    let device = &private(device)?;
    [DType::F32, DType::Q4_0].into_iter().try_for_each(|dtype| {
        let (table, index) = (device.zeros(dtype, &[0, 32])?, device.zeros(DType::I32, &[1])?);
        let mut y = Data::packed(device, DType::F32, &[1, 32])?;
        device.get_rows(&table, &index, &mut y.tensor)?;
        assert_refused(y.tensor.to_bytes(), "read row 0 of a table of 0 rows");
        Ok(())
    })
}

fn wrong_arguments_are_named(device: &Device) -> Result<()> {
    let new = |shape: &[usize]| device.zeros(DType::F32, shape);
    let (x, y, three) = (&new(&[2, 4, 8])?, &mut new(&[2, 4, 8])?, &new(&[3])?);
    let (two, four) = (&device.zeros(DType::I32, &[2])?, &device.zeros(DType::I32, &[4])?);
    let foreign = Device::open(DeviceSpec::Cpu)?.zeros(DType::F32, &[8])?;
    let (rms, softmax, rope) = (|| Norm::rms(1e-5), Softmax::default, || Rope::normal(1e4));
    let cases = [
        (device.add(three, three, y), "x has shape [3], but y has [2, 4, 8]"),
        (device.add(x, three, y), "the addend has shape [3], which can't be repeated"),
        (device.mul(x, &new(&[0])?, y), "the factor has shape [0]"),
        (device.mul(x, two, y), "can't take the factor as I32; the choices are F32, F16, BF16"),
        (device.add(x, &foreign, y), "the addend was made by another Device"),
        (device.add(x, &new(&[8, 4])?.transpose(0, 1)?, y), "transposed; copy it first"),
        (device.copy(three, y), "another number of values"),
        (device.copy(&device.zeros(DType::I64, &[64])?, y), "can't take x as I64"),
        (device.copy(&device.zeros(DType::Q8_K, &[256])?, &mut new(&[256])?), "as Q8_K"),
        (device.copy(&new(&[256])?, &mut device.zeros(DType::Q4_K, &[256])?), "as Q4_K"),
        (device.norm(x, &rms().gain(three), y), "the gain must have shape [8], not [3]"),
        (device.norm(x, &Norm::layer(f32::NAN), y), "epsilon must be zero or more"),
        (device.add_norm(x, x, &rms(), &mut y.clone(), y), "y overlaps the sum"),
        (device.add_norm(x, x, &rms(), &mut three.clone(), y), "but the sum has [3]"),
        (device.softmax(x, &softmax().mask(&new(&[4])?), y), "the mask has rows of 4"),
        (device.softmax(x, &softmax().mask(&new(&[3, 8])?), y), "the mask has shape [3, 8]"),
        (device.softmax(x, &softmax().alibi(8.0), y), "ALiBi needs a mask"),
        (device.softmax(x, &softmax().sinks(three), y), "the sinks must have shape [2]"),
        (
            device.rope(x, four, &rope(), y),
            "positions have shape [4], but one is needed for each of [2]",
        ),
        (device.rope(x, three, &rope(), y), "can't take the positions as F32"),
        (device.rope(x, two, &rope().channels(3), y), "can't turn 3 channels"),
        (device.rope(x, two, &rope().channels(10), y), "can't turn 10 channels"),
        (device.rope(x, two, &rope().frequency_factors(three), y), "must have shape [4]"),
        (device.rope(x, two, &Rope::neox(0.0), y), "the base must be finite and above zero"),
        (device.rope(x, two, &rope().yarn(0, 1.0, 32.0, 1.0), y), "original context"),
        (device.get_rows(&new(&[5, 4])?, four, y), "but the table rows of 4"),
        (device.get_rows(&new(&[3, 5, 8])?, four, y), "the table has batches [1, 3]"),
        (device.get_rows(x, two, y), "the indices have shape [2]"),
        (device.get_rows(&y.clone(), four, y), "y overlaps the table"),
        (device.get_weight_rows(&Weight::raw(x.clone())?, four, y), "not a batch [2, 4, 8]"),
        (device.set_rows(&new(&[4, 8])?, four, y), "don't fit in a table of [2, 4, 8]"),
    ];
    for (result, expected) in cases {
        assert_refused(result, expected);
    }
    Ok(())
}

/// Boxes of one buffer, whose values are their own indices, so that it is plain which of them meet.
fn overlaps_are_refused(device: &Device) -> Result<()> {
    let (shape, mut rng) = ([3, 4, 6], Rng::with_seed(1));
    let indices: Vec<_> = (0..72_u8).map(f32::from).collect();
    for _ in 0..200 {
        let (buffer, extents) = (device.upload(&indices, &shape)?, shape.map(|n| rng.usize(1..=n)));
        let mut view = || {
            (0..3).try_fold(buffer.clone(), |view: Tensor, d| {
                let start = rng.usize(..=shape[d] - extents[d]);
                view.narrow(d, start..start + extents[d])
            })
        };
        let (x, mut y) = (view()?, view()?);
        let (from, to) = (x.to_vec::<f32>()?, y.to_vec::<f32>()?);
        let is_allowed = from == to || !from.iter().any(|index| to.contains(index));
        match device.copy(&x, &mut y) {
            Ok(()) => assert!(is_allowed && y.to_vec::<f32>()? == from, "{from:?} to {to:?}"),
            Err(error) => assert!(!is_allowed, "{from:?} to {to:?}: {error}"),
        }
    }
    Ok(())
}
