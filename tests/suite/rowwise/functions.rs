//! The rarer elementwise ops, and those that only move numbers about.

use anyhow::{Context, Result};
use qgemm::Function::{self, *};
use qgemm::{DType, Device, Operator, reference};

use super::data::{Data, Draw, Place, coordinates};
use crate::api::assert_refused;

crate::cases! {
    Everywhere: known_values, every_function, random_operators, rounding_is_exact, fills, random_assemblies,
        integers_keep_their_bits, misuse_is_refused;
}

/// Each with its value at −0.5 and at 2.5.
const KNOWN: [(Function, [f64; 2]); 25] = [
    (Abs, [0.5, 2.5]),
    (Negate, [0.5, -2.5]),
    (Sign, [-1.0, 1.0]),
    (Step, [0.0, 1.0]),
    (Square, [0.25, 6.25]),
    (Sqrt, [f64::NAN, 1.581_138_8]),
    (Exp, [0.606_530_7, 12.182_494]),
    (ExpM1, [-0.393_469_3, 11.182_494]),
    (Ln, [f64::NAN, 0.916_290_7]),
    (Sin, [-0.479_425_5, 0.598_472_1]),
    (Cos, [0.877_582_6, -0.801_143_6]),
    (Tanh, [-0.462_117_2, 0.986_614_3]),
    (Sigmoid, [0.377_540_7, 0.924_141_8]),
    (HardSigmoid, [0.416_666_7, 0.916_666_7]),
    (HardSwish, [-0.208_333_3, 2.291_666_7]),
    (Softplus, [0.474_077, 2.578_889_7]),
    (Elu, [-0.393_469_3, 2.5]),
    (GeluQuick, [-0.149_611_6, 2.465_015_6]),
    (LeakyRelu(0.25), [-0.125, 2.5]),
    (Xielu { negative: 2.0, positive: 3.0, linear: 0.5, most: -1.0 }, [-0.514_241_1, 20.0]),
    (Floor, [-1.0, 2.0]),
    (Ceil, [0.0, 3.0]),
    (Round, [-1.0, 3.0]),
    (Trunc, [0.0, 2.0]),
    (Clamp { least: 0.0, most: 2.0 }, [0.0, 2.0]),
];

fn applied(device: &Device, function: Function, values: &[f32]) -> Result<Data> {
    let mut y = Data::new(device, DType::F32, &[values.len()], Place::Window(3))?;
    device.apply(function, &device.upload(values, &[values.len()])?, &mut y.tensor)?;
    Ok(y)
}

fn known_values(device: &Device) -> Result<()> {
    KNOWN.into_iter().try_for_each(|(function, [low, high])| {
        let y = applied(device, function, &[-0.5, 2.5, f32::NAN])?;
        y.check(&[low, high, f64::NAN], 0.0).with_context(|| format!("{function:?}"))
    })
}

/// From a subnormal number to 32, with both signs.
fn every_function(device: &Device) -> Result<()> {
    let magnitudes = (-560..=20).map(|quarter| 2_f64.powf(f64::from(quarter) / 4.0) as f32);
    let values = Vec::from_iter(
        magnitudes
            .chain((0..60).map(|i| 0.7 + i as f32 / 100.0))
            .flat_map(|x| [x, -x])
            .chain([0.0]),
    );
    for (function, _) in KNOWN {
        let values = Vec::from_iter(values.iter().copied().filter(|&x| function != Ln || x != 0.0));
        let expected = Vec::from_iter(values.iter().map(|&x| reference::apply(function, x.into())));
        // These are differences of numbers near 1, or have their error as an angle does.
        let floor =
            if matches!(function, Sin | Cos | HardSigmoid | HardSwish | Xielu { .. } | GeluQuick) {
                1.0
            } else {
                0.0
            };
        applied(device, function, &values)?
            .check(&expected, floor)
            .with_context(|| format!("{function:?}"))?;
    }
    Ok(())
}

fn random_operators(device: &Device) -> Result<()> {
    let clamped = Operator::ClampedSwiglu { limit: 0.7, steepness: 1.702, shift: 1.0 };
    assert!((reference::combine(clamped, 3.0, -3.0) - 0.161_068).abs() < 1e-6);
    Draw::trials(device, 40, |draw| {
        let (shape, operator) = (
            draw.shape(),
            draw.pick(&[Operator::Subtract, Operator::Divide, Operator::GegluQuick, clamped]),
        );
        let part = draw.part_of(shape);
        let (x, other) =
            (draw.input(&shape)?, draw.output(&part)?.fill(|i| (i % 13) as f32 / 4.0 - 1.625)?);
        let mut y = draw.output_for(&x)?;
        device.combine(operator, &x.tensor, &other.tensor, &mut y.tensor)?;
        let pairs = x.values.iter().zip(other.repeated(&shape));
        y.check(
            &Vec::from_iter(pairs.map(|(&x, other)| reference::combine(operator, x, other))),
            0.01,
        )
    })
}

fn rounding_is_exact(device: &Device) -> Result<()> {
    let awkward =
        [0.5_f32.next_down(), 0.5, 1.5, 8_388_607.5, 8_388_609.0, 3e9, f32::MAX, f32::INFINITY];
    let values = Vec::from_iter(awkward.into_iter().flat_map(|x| [x, -x]));
    for (function, exact) in [
        (Floor, f32::floor as fn(_) -> _),
        (Ceil, f32::ceil),
        (Round, f32::round),
        (Trunc, f32::trunc),
    ] {
        let found = applied(device, function, &values)?.tensor.to_vec::<f32>()?;
        assert_eq!(found, Vec::from_iter(values.iter().map(|&x| exact(x))), "{function:?}");
    }
    Ok(())
}

fn fills(device: &Device) -> Result<()> {
    let mut y = Data::new(device, DType::F16, &[2, 3], Place::Window(1))?;
    device.fill(1.0, 0.5, &mut y.tensor)?;
    y.check(&[1.0, 1.5, 2.0, 1.0, 1.5, 2.0], 0.0)?;
    device.fill(f32::NEG_INFINITY, 0.0, &mut y.tensor)?;
    assert_eq!(y.read()?, [f64::NEG_INFINITY; 6]);
    Ok(())
}

fn random_assemblies(device: &Device) -> Result<()> {
    Draw::trials(device, 45, |draw| {
        let (shape, dimension) = (draw.shape(), draw.rng.usize(..4));
        let (mut y, mut extents, mut start) = (draw.output(&shape)?, [shape; 2], [0; 4]);
        start[dimension] = draw.rng.usize(..=shape[dimension]);
        [extents[0][dimension], extents[1][dimension]] =
            [start[dimension], shape[dimension] - start[dimension]];
        let first = draw.input(&extents[0])?;
        let second =
            Data::new(device, DType::F32, &extents[1], Place::Transposed(2, 3))?.gaussian(1)?;
        let joined = |of_first: &dyn Fn(usize) -> f64| {
            let value = |i: usize| {
                let at = coordinates(i, shape);
                let index = |start: [usize; 4], extents: [usize; 4]| {
                    (0..4).fold(0, |index, d| index * extents[d] + at[d] - start[d])
                };
                if at[dimension] < start[dimension] {
                    of_first(index([0; 4], extents[0]))
                } else {
                    second.values[index(start, extents[1])]
                }
            };
            Vec::from_iter((0..shape.iter().product()).map(value))
        };
        device.concat(&first.tensor, &second.tensor, dimension, &mut y.tensor)?;
        y.check(&joined(&|index| first.values[index]), 0.0).context("concat")?;
        device.pad(&second.tensor, &start, &mut y.tensor)?;
        y.check(&joined(&|_| 0.0), 0.0).context("pad")?;

        let part = draw.part_of(shape);
        let part = draw.input(&part)?;
        device.repeat(&part.tensor, &mut y.tensor)?;
        y.check(&part.repeated(&shape), 0.0).context("repeat")
    })
}

fn integers_keep_their_bits(device: &Device) -> Result<()> {
    let x = device.upload(&[i32::MAX, -16_777_217, 3, 4], &[2, 2])?;
    let (mut y, mut flat) = (
        device.zeros(DType::I32, &[2, 2])?,
        device.zeros(DType::I32, &[8])?.view(0, DType::I32, &[4], Some(&[8]))?,
    );
    device.copy(&x.transpose(0, 1)?, &mut y)?;
    device.copy(&y.transpose(0, 1)?, &mut flat)?;
    assert_eq!(
        (y.to_vec::<i32>()?, flat.to_vec::<i32>()?),
        (vec![i32::MAX, 3, -16_777_217, 4], x.to_vec()?)
    );

    let mut floats = device.upload(&[2.9_f32, -2.9, 0.0, 7.0], &[2, 2])?;
    device.copy(&floats, &mut y)?;
    device.copy(&y, &mut floats)?;
    assert_eq!(floats.to_vec::<f32>()?, [2.0, -2.0, 0.0, 7.0]);
    Ok(())
}

fn misuse_is_refused(device: &Device) -> Result<()> {
    let new = |shape: &[usize]| device.zeros(DType::F32, shape);
    let (x, y) = (new(&[2, 3])?, &mut new(&[2, 6])?);
    assert_refused(device.apply(Abs, &x, y), "x has shape [2, 3], but y has [2, 6]");
    assert_refused(
        device.combine(Operator::Divide, &y.clone(), &new(&[4])?, y),
        "can't be repeated",
    );
    assert_refused(device.repeat(&new(&[4])?, y), "can't be repeated");
    assert_refused(device.concat(&x, &x, 0, y), "don't make [2, 6] along dimension 0");
    assert_refused(device.concat(&y.narrow(1, 3..6)?, &x, 1, y), "overlaps");
    assert_refused(device.pad(&x, &[0, 4], y), "doesn't lie inside");
    Ok(())
}
