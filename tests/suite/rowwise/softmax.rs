//! Softmax.

use anyhow::{Context, Result};
use qgemm::{DType, Device, Softmax};
use workload::gaussian;

use super::data::{Data, Draw, coordinates};

crate::cases! {
    Everywhere: random_softmaxes, rows_around_what_registers_hold, alibi_slopes_of_the_paper,
        masked_rows_and_extreme_scores, nan_reaches_its_row_alone;
    Kernels: same_bits_every_time;
}

const MASKED: f32 = f32::NEG_INFINITY;

/// As ggml defines it.
fn slope(max_bias: f64, heads: usize, head: usize) -> f64 {
    let (n, h) = (f64::from(1 << heads.ilog2()), head as f64);
    let exponent = if h < n { (h + 1.0) / n } else { (2.0 * (h - n) + 1.0) / (2.0 * n) };
    (-max_bias * exponent).exp2()
}

fn trial(device: &Device, draw: &mut Draw<'_>, shape: [usize; 4]) -> Result<()> {
    let [batches, heads, queries, keys] = shape;
    let (x, sinks, scale) =
        (draw.input(&shape)?, draw.optional(&[heads])?, draw.pick(&[1.0, -0.3]));
    let mut options = sinks.iter().fold(Softmax::default(), |all, sinks| all.sinks(&sinks.tensor));
    let mut scores: Vec<_> = x.values.iter().map(|x| f64::from(scale) * x).collect();
    if draw.rng.u8(..3) > 0 {
        let ([a, b, c], max_bias) =
            (draw.part_of([batches, heads, queries]), draw.pick(&[0.0, 8.0]));
        let rows = draw.pick(&[c, queries + 3]);
        let mask =
            draw.output(&[a, b, rows, keys])?.fill(|_| draw.pick(&[MASKED, 0.0, -1.0, -2.5]))?;
        options = options.mask(&mask.tensor).alibi(max_bias);
        for (i, score) in scores.iter_mut().enumerate() {
            let [batch, head, query, key] = coordinates(i, shape);
            let distance =
                mask.values[((batch % a * b + head % b) * rows + query % rows) * keys + key];
            *score += slope(max_bias.into(), heads, head) * distance;
        }
    }
    let mut y = draw.output_for(&x)?;
    device.softmax(&x.tensor, &options.scale(scale), &mut y.tensor)?;

    for (row, scores) in scores.chunks_mut(keys).enumerate() {
        let sink = sinks.as_ref().map_or(0.0, |sinks| sinks.values[row / queries % heads].exp());
        let total = scores.iter().map(|score| score.exp()).sum::<f64>() + sink;
        scores.iter_mut().for_each(|score| *score = score.exp() / total.max(f64::MIN_POSITIVE));
    }
    y.check(&scores, 0.0)
}

fn random_softmaxes(device: &Device) -> Result<()> {
    Draw::trials(device, 150, |draw| {
        let shape = draw.shape();
        trial(device, draw, shape)
    })
}

fn rows_around_what_registers_hold(device: &Device) -> Result<()> {
    for keys in [8192, 8200, 50257] {
        Draw::trials(device, 6, |draw| trial(device, draw, [1, 2, 1, keys]))
            .with_context(|| format!("{keys} keys"))?;
    }
    Ok(())
}

/// With 12 heads they are 2⁻¹ to 2⁻⁸, and then 2^−0.5 to 2^−3.5.
fn alibi_slopes_of_the_paper(device: &Device) -> Result<()> {
    let mut x = Data::packed(device, DType::F32, &[12, 1, 2])?.fill(|_| 0.0)?;
    let distances = device.upload(&[0.0_f32, -1.0], &[2])?;
    let options = Softmax::default().mask(&distances).alibi(8.0);
    device.softmax(&x.tensor.clone(), &options, &mut x.tensor)?;
    let exponents = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 0.5, 1.5, 2.5, 3.5];
    let nearer = exponents.map(|exponent| 1.0 / (1.0 + (-0.5_f64.powf(exponent)).exp()));
    x.check(nearer.map(|share| [share, 1.0 - share]).as_flattened(), 0.0)
}

fn masked_rows_and_extreme_scores(device: &Device) -> Result<()> {
    const KEYS: usize = 1024;
    // The score of the last key and its mask, and those of all others.
    let rows = [
        [[1.0, MASKED], [1.0, MASKED]],
        [[MASKED, 0.0], [MASKED, 0.0]],
        [[1.0, 0.0], [1.0, MASKED]],
        [[-60000.0, 0.0], [0.0, MASKED]],
        [[0.5, 0.0], [f32::NAN, MASKED]],
        [[60000.0, 0.0], [-60000.0, 0.0]],
    ];
    let is_last = |i: usize| i % KEYS == KEYS - 1;
    let expected = (0..rows.len() * KEYS).map(|i| f64::from(is_last(i) && i / KEYS >= 2));
    for dtype in [DType::F32, DType::F16] {
        let new = || Data::packed(device, dtype, &[rows.len(), KEYS]);
        let part = |part: usize| new()?.fill(|i| rows[i / KEYS][usize::from(!is_last(i))][part]);
        let (x, mask, mut y) = (part(0)?, part(1)?, new()?);
        device.softmax(&x.tensor, &Softmax::default().mask(&mask.tensor), &mut y.tensor)?;
        y.check(&expected.clone().collect::<Vec<_>>(), 0.0)?;
    }
    Ok(())
}

/// Both rows are in one warp.
fn nan_reaches_its_row_alone(device: &Device) -> Result<()> {
    let mut x =
        Data::packed(device, DType::F32, &[2, 32])?.fill(|i| [0.0, f32::NAN][(i == 9) as usize])?;
    device.softmax(&x.tensor.clone(), &Softmax::default(), &mut x.tensor)?;
    let y = x.read()?;
    assert!(y[..32].iter().all(|y| y.is_nan()), "{y:?}");
    assert!(y[32..].iter().all(|y| (y - 1.0 / 32.0).abs() < 1e-8), "{y:?}");
    Ok(())
}

fn same_bits_every_time(device: &Device) -> Result<()> {
    let (rows, runs) = if crate::is_fast(device) { (4096, 20) } else { (8, 2) };
    let x = device.upload(&gaussian(rows * 2048, 1)?, &[rows, 2048])?;
    let run = || -> Result<_> {
        let mut y = Data::packed(device, DType::F32, x.shape())?.tensor;
        device.softmax(&x, &Softmax::default(), &mut y)?;
        Ok(y.to_vec::<f32>()?)
    };
    let first = run()?;
    (0..runs).try_for_each(|_| run().map(|again| assert!(again == first)))
}
