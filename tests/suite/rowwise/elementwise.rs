//! Arithmetic, activations and copies.

use anyhow::{Context, Result};
use qgemm::{Activation, DType, Device, Tensor, f16, reference};

use super::data::{Data, Draw, FLOATS, Place};

crate::cases! {
    Everywhere: random_arithmetic, random_activations, known_activations, activations_of_every_f16,
        gated_halves_of_one_tensor, random_copies, copies_keep_every_number;
}

fn zip(x: &Data, other: &Data, formula: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    let other = other.repeated(x.tensor.shape());
    x.values.iter().zip(other).map(|(&x, other)| formula(x, other)).collect()
}

fn random_arithmetic(device: &Device) -> Result<()> {
    Draw::trials(device, 150, |draw| {
        let shape = draw.shape();
        let part = if draw.rng.u8(..3) == 0 { shape } else { draw.part_of(shape) };
        let (x, other) = (draw.input(&shape)?, draw.input(&part)?);
        let mut y = draw.output_for(if part == shape { &other } else { &x })?;
        let (a, b, out) = (&x.tensor, &other.tensor, &mut y.tensor);
        let expected = match draw.rng.u8(..5) {
            0 | 1 => device.add(a, b, out).map(|()| zip(&x, &other, |x, other| x + other)),
            2 | 3 => device.mul(a, b, out).map(|()| zip(&x, &other, |x, other| x * other)),
            _ => device.scale(a, -2.5, 0.75, out).map(|()| zip(&x, &x, |x, _| 0.75 - 2.5 * x)),
        };
        y.check(&expected?, 0.0)
    })
}

fn random_activations(device: &Device) -> Result<()> {
    Draw::trials(device, 150, |draw| {
        let (shape, activation) = (draw.shape(), draw.pick(Activation::ALL));
        let (f, part) = (|x| reference::activate(activation, x), draw.part_of(shape));
        let (x, other) = (draw.input(&shape)?, draw.input(&part)?);
        let mut y = draw.output_for(&x)?;
        let (a, b, out) = (&x.tensor, &other.tensor, &mut y.tensor);
        let expected = match draw.rng.u8(..3) {
            0 => device.activate(activation, a, out).map(|()| zip(&x, &x, |x, _| f(x))),
            1 => (device.activate_biased(activation, a, b, out))
                .map(|()| zip(&x, &other, |x, bias| f(x + bias))),
            _ => (device.activate_gated(activation, a, b, out))
                .map(|()| zip(&x, &other, |x, up| f(x) * up)),
        };
        y.check(&expected?, 0.01).context(activation.name())
    })
}

/// Each formula, worked out to nine digits. The two GELUs differ in the fourth.
fn known_activations(device: &Device) -> Result<()> {
    let x = Data::packed(device, DType::F32, &[3])?.fill(|i| [-3.0, 0.0, 1.0][i])?;
    for (activation, expected) in [
        (Activation::Relu, [0.0, 0.0, 1.0]),
        (Activation::Silu, [-0.142_277_620, 0.0, 0.731_058_579]),
        (Activation::Gelu, [-0.004_049_694_09, 0.0, 0.841_344_746]),
        (Activation::GeluTanh, [-0.003_637_392_08, 0.0, 0.841_191_991]),
    ] {
        let mut y = Data::packed(device, DType::F32, &[3])?;
        device.activate(activation, &x.tensor, &mut y.tensor)?;
        y.check(&expected, 0.0).context(activation.name())?;
    }
    Ok(())
}

fn every_finite_f16(device: &Device) -> Result<Data> {
    let numbers: Vec<_> = (0..=u16::MAX).map(f16::from_bits).filter(|x| x.is_finite()).collect();
    Data::packed(device, DType::F16, &[numbers.len()])?.fill(|i| numbers[i].into())
}

/// The cube in the tanh GELU is far past an f16's range, and the exponentials past an f32's.
fn activations_of_every_f16(device: &Device) -> Result<()> {
    let x = every_finite_f16(device)?;
    for &activation in Activation::ALL {
        let mut y = Data::packed(device, DType::F16, x.tensor.shape())?;
        device.activate(activation, &x.tensor, &mut y.tensor)?;
        let expected = zip(&x, &x, |x, _| reference::activate(activation, x));
        y.check(&expected, 0.0).context(activation.name())?;
    }
    Ok(())
}

fn gated_halves_of_one_tensor(device: &Device) -> Result<()> {
    let both = Data::packed(device, DType::F32, &[3, 2 * 40])?.gaussian(1)?;
    let (mut gate, up) = (both.tensor.narrow(1, 0..40)?, both.tensor.narrow(1, 40..80)?);
    device.activate_gated(Activation::Silu, &gate.clone(), &up, &mut gate)?;
    let mut expected = both.values.clone();
    for i in (0..expected.len()).filter(|i| i % 80 < 40) {
        expected[i] = reference::activate(Activation::Silu, expected[i]) * expected[i + 40];
    }
    both.check(&expected, 0.0)
}

fn random_copies(device: &Device) -> Result<()> {
    Draw::trials(device, 150, |draw| {
        let [a, b, c, _] = draw.shape();
        let d = draw.rng.usize(1..12) * if draw.is_aligned { 8 } else { 1 };
        let mut view = |shapes: &[&[usize]]| {
            let shape = draw.pick(shapes);
            let [first, second] = [(); 2].map(|()| draw.rng.usize(..shape.len()));
            let place =
                draw.pick(&[Place::Packed, Place::Window(8), Place::Transposed(first, second)]);
            Data::new(device, draw.pick(&FLOATS), shape, place)
        };
        let x = view(&[&[a, b, c, d]])?.gaussian(1)?;
        let mut y = view(&[&[a, b, c, d], &[a, b, c, d], &[a * b, c * d], &[d, c, b * a]])?;
        device.copy(&x.tensor, &mut y.tensor)?;
        y.check(&x.values, 0.0)
    })
}

/// Negative zero and subnormal numbers among them.
fn copies_keep_every_number(device: &Device) -> Result<()> {
    let x = every_finite_f16(device)?.tensor;
    let copy = |x: &Tensor, dtype| -> Result<Tensor> {
        let mut y = Data::packed(device, dtype, x.shape())?.tensor;
        device.copy(x, &mut y)?;
        Ok(y)
    };
    assert!(copy(&copy(&x, DType::F32)?, DType::F16)?.to_bytes()? == x.to_bytes()?);
    Ok(())
}
