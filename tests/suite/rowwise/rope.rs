//! Rotary position embedding.

use std::f64::consts::TAU;

use anyhow::Result;
use qgemm::{DType, Device, Rope};

use super::data::{Data, Draw, Place, coordinates, padded};

crate::cases! {
    Everywhere: random_rotations, angles_keep_their_precision, a_partly_turned_view,
        q_and_k_inside_a_fused_projection, more_pairs_than_a_block_has_threads, several_axes;
}

/// ggml's parameters. A context of 4096 and betas of 32 and 1 go with YaRN.
#[derive(Clone)]
struct Settings {
    is_neox: bool,
    channels: usize,
    base: f32,
    frequency_scale: f32,
    magnitude: f32,
    yarn: f32,
    rounds_ramp: bool,
    factors: Option<Data>,
}

impl Settings {
    fn plain(is_neox: bool, channels: usize) -> Self {
        let (base, frequency_scale, magnitude) = (10000.0, 1.0, 1.0);
        Self {
            is_neox,
            channels,
            base,
            frequency_scale,
            magnitude,
            yarn: 0.0,
            rounds_ramp: true,
            factors: None,
        }
    }

    fn rope(&self) -> Rope {
        let rope = if self.is_neox { Rope::neox(self.base) } else { Rope::normal(self.base) };
        let rope = rope.channels(self.channels).frequency_scale(self.frequency_scale);
        let rope = rope.magnitude(self.magnitude).yarn(4096, self.yarn, 32.0, 1.0);
        let rope = if self.rounds_ramp { rope } else { rope.exact_ramp() };
        self.factors.iter().fold(rope, |rope, factors| rope.frequency_factors(&factors.tensor))
    }

    /// `x`, turned. The `positions` repeat over its batches and tokens.
    fn apply(&self, x: &[f64], shape: &[usize], positions: &[i32]) -> Vec<f64> {
        let [base, scale, magnitude, yarn] =
            [self.base, self.frequency_scale, self.magnitude, self.yarn].map(f64::from);
        let (n, half, shape) = (self.channels as f64, self.channels / 2, padded(shape));
        let correction = |beta: f64| n * (4096.0 / (TAU * beta)).ln() / (2.0 * base.ln());
        let (low, high) = (correction(32.0), correction(1.0));
        let (low, high) = if self.rounds_ramp { (low.floor(), high.ceil()) } else { (low, high) };
        let (low, high) = (low.max(0.0), high.min(n - 1.0));
        let gain = if yarn == 0.0 { magnitude } else { magnitude * (1.0 - 0.1 * scale.ln()) };
        let value = |i: usize| {
            let [batch, token, _, channel] = coordinates(i, shape);
            if channel >= self.channels {
                return x[i];
            }
            let (pair, is_second, distance) = if self.is_neox {
                (channel % half, channel >= half, half)
            } else {
                (channel / 2, channel % 2 == 1, 1)
            };
            let position = f64::from(positions[(batch * shape[1] + token) % positions.len()]);
            let factor = self.factors.as_ref().map_or(1.0, |factors| factors.values[pair]);
            let w = yarn * (1.0 - ((pair as f64 - low) / (high - low).max(0.001)).clamp(0.0, 1.0));
            let angle =
                position * base.powf(-2.0 * pair as f64 / n) / factor * ((1.0 - w) * scale + w);
            let partner = if is_second { x[i - distance] } else { -x[i + distance] };
            gain * (x[i] * angle.cos() + partner * angle.sin())
        };
        (0..x.len()).map(value).collect()
    }

    fn check(&self, x: &Data, positions: &[i32], mut y: Data) -> Result<()> {
        let (device, shape) = (x.tensor.device(), x.tensor.shape());
        let tokens = padded(shape)[1];
        let uploaded = device.upload(positions, &[positions.len() / tokens, tokens])?;
        device.rope(&x.tensor, &uploaded, &self.rope(), &mut y.tensor)?;
        y.check(&self.apply(&x.values, shape, positions), 2.0)
    }
}

fn random_rotations(device: &Device) -> Result<()> {
    Draw::trials(device, 150, |draw| {
        let unit = if draw.is_aligned { 16 } else { 2 };
        let (channels, [batches, tokens, ..]) = (unit * draw.rng.usize(1..=10), draw.shape());
        let shape = [batches, tokens, draw.pick(&[1, 3, 30]), channels + draw.pick(&[0, 0, 8, 13])];
        let factors = draw.output(&[channels / 2])?.fill(|i| 1.0 + 0.3 * i as f32)?;
        let settings = Settings {
            base: draw.pick(&[10000.0, 500_000.0]),
            frequency_scale: draw.pick(&[1.0, 0.25, 0.7]),
            magnitude: draw.pick(&[1.0, 1.4]),
            yarn: draw.pick(&[0.0, 0.0, 1.0, 0.75]),
            rounds_ramp: draw.rng.bool(),
            factors: draw.rng.bool().then_some(factors),
            ..Settings::plain(draw.rng.bool(), channels)
        };
        // Negative ones shift a cache back.
        let count = tokens * draw.pick(&[1, batches]);
        let positions: Vec<_> = (0..count).map(|_| draw.rng.i32(-1000..131_072)).collect();
        let x = draw.input(&shape)?;
        settings.check(&x, &positions, draw.output_for(&x)?)
    })
}

fn angles_keep_their_precision(device: &Device) -> Result<()> {
    let positions = [15962, 0, 1, 511, 32768, 131_071, 10_000_000];
    let new = || Data::packed(device, DType::F32, &[positions.len(), 1, 128]);
    let (x, y) = (new()?.fill(|i| [1.0, 0.0][i % 2])?, new()?);
    Settings::plain(false, 128).check(&x, &positions, y.clone())?;
    approx::assert_abs_diff_eq!(y.read()?[0], -0.9080, epsilon = 5e-5);
    Ok(())
}

fn a_partly_turned_view(device: &Device) -> Result<()> {
    let x = Data::new(device, DType::F32, &[2, 3, 8], Place::Window(5))?.gaussian(1)?;
    [false, true].into_iter().try_for_each(|is_neox| {
        Settings::plain(is_neox, 4).check(
            &x,
            &[7, 8],
            Data::packed(device, DType::F32, &[2, 3, 8])?,
        )
    })
}

/// Q turns in place, and K into the place of V.
fn q_and_k_inside_a_fused_projection(device: &Device) -> Result<()> {
    let (shape, positions, settings) = ([3, 8, 64], [5, 6, 7], Settings::plain(true, 64));
    let qkv = Data::packed(device, DType::F16, &shape)?.gaussian(1)?;
    let heads = |range| qkv.tensor.narrow(1, range);
    let uploaded = device.upload(&positions, &[3])?;
    device.rope(&heads(0..4)?, &uploaded, &settings.rope(), &mut heads(0..4)?)?;
    device.rope(&heads(4..6)?, &uploaded, &settings.rope(), &mut heads(6..8)?)?;
    let turned = settings.apply(&qkv.values, &shape, &positions);
    let expected = (0..turned.len()).map(|i| match i / 64 % 8 {
        0..4 => turned[i],
        4..6 => qkv.values[i],
        _ => turned[i - 2 * 64],
    });
    qkv.check(&expected.collect::<Vec<_>>(), 2.0)
}

fn more_pairs_than_a_block_has_threads(device: &Device) -> Result<()> {
    [(false, 8192), (true, 8192), (true, 1026)].into_iter().try_for_each(|(is_neox, channels)| {
        let x = Data::packed(device, DType::F32, &[1, 2, channels])?.gaussian(1)?;
        Settings::plain(is_neox, channels).check(&x, &[131_071], x.clone())
    })
}

/// Each pair turns as it would if all had the position of its axis.
fn several_axes(device: &Device) -> Result<()> {
    let (shape, positions) = ([2, 3, 16], [[5, 6], [100, 200], [-7, 9], [3000, 1]]);
    let (x, plain) =
        (Data::packed(device, DType::F32, &shape)?.gaussian(1)?, Settings::plain(true, 16));
    let by_axis = positions.map(|positions| plain.apply(&x.values, &shape, &positions));
    let cases = [
        (plain.rope().sections([2, 1, 2, 1]), [0, 0, 1, 2, 2, 3, 0, 0]),
        (plain.rope().interleaved_sections([3, 2, 1, 2]), [0, 1, 2, 0, 1, 3, 0, 3]),
    ];
    for (rope, axes) in cases {
        let mut y = Data::packed(device, DType::F32, &shape)?;
        device.rope(
            &x.tensor,
            &device.upload(positions.as_flattened(), &[4, 1, 2])?,
            &rope,
            &mut y.tensor,
        )?;
        y.check(&Vec::from_iter((0..96).map(|i| by_axis[axes[i % 8]][i])), 3.0)?;
    }
    Ok(())
}
