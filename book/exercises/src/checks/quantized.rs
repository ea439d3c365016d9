//! Blocks of 32 values: making them, and multiplying them.

use compat::{Block, BlockQ4_0, BlockQ4_1, BlockQ8_1, Quantize, Quantized};
use simt::{Global, GlobalMut, Kernel, LaunchConfig};

use super::{In, LaunchFor, Out, random, random_around, row};
use crate::failure::Outcome;
use crate::trial::Trial;

const BLOCKS: u32 = 8;

pub(super) fn quantize<Q: Quantize>(values: &[f32]) -> Vec<Q> {
    values.as_chunks().0.iter().map(Q::quantize).collect()
}

/// Blocks around `mean`, of which the last has only that.
fn with_a_flat_block(mean: f32) -> Vec<f32> {
    [random_around(mean, 1.0, 32 * (BLOCKS - 1), 1), vec![mean; 32]].concat()
}

pub fn symmetric(trial: &mut Trial, kernel: Kernel<(In, Out, GlobalMut<i8>)>) -> Outcome {
    let x = with_a_flat_block(0.0);
    let outputs = (trial.output("scales", [1, BLOCKS])?, trial.output("codes", [BLOCKS, 32])?);
    let arguments = (trial.input(&x)?, outputs.0, outputs.1);
    trial.launch(kernel, LaunchConfig::new(BLOCKS, 32), arguments)?;
    let scale =
        |block| row(&x, 32, block).iter().fold(0.0_f32, |most, x| most.max(x.abs())) / 127.0;
    trial.expect::<f32>("scales", |block| scale(block).into(), 1e-7)?;
    trial.expect::<i8>("codes", |i| ((x[i] / scale(i / 32)).round() as i8).into(), 0.0)
}

pub fn asymmetric(trial: &mut Trial, kernel: Kernel<(In, Out, Out, GlobalMut<u8>)>) -> Outcome {
    let x = with_a_flat_block(10.0);
    let (scales, minimums) =
        (trial.output("scales", [1, BLOCKS])?, trial.output("minimums", [1, BLOCKS])?);
    let arguments = (trial.input(&x)?, scales, minimums, trial.output("codes", [BLOCKS, 32])?);
    trial.launch(kernel, LaunchConfig::new(BLOCKS, 32), arguments)?;
    let least = |block| row(&x, 32, block).iter().copied().fold(f32::MAX, f32::min);
    let scale =
        |block| (row(&x, 32, block).iter().copied().fold(f32::MIN, f32::max) - least(block)) / 15.0;
    trial.expect::<f32>("minimums", |block| least(block).into(), 0.0)?;
    trial.expect::<f32>("scales", |block| scale(block).into(), 1e-6)?;
    trial.expect::<u8>(
        "codes",
        |i| (((x[i] - least(i / 32)) / scale(i / 32)).round() as u8).into(),
        0.0,
    )
}

pub fn dequantize(
    trial: &mut Trial,
    kernel: Kernel<(Global<BlockQ4_0>, Out, u32)>,
    launch: LaunchFor,
) -> Outcome {
    trial.for_each_size(["count"], &[[3], [77], [40]], Some([1 << 19]), |trial, [count]| {
        let blocks: Vec<BlockQ4_0> = quantize(&random(32 * count, 1));
        let arguments = (trial.input(&blocks)?, trial.output("weights", [count, 32])?, count);
        trial.launch(kernel, launch(count), arguments)?;
        trial.expect::<f32>("weights", |i| blocks[i / 32].value(i % 32).into(), 1e-6)
    })
}

pub fn gemv(
    trial: &mut Trial,
    kernel: Kernel<(Global<BlockQ8_1>, Global<BlockQ4_1>, Out, u32)>,
) -> Outcome {
    trial.for_each_size(
        ["rows", "blocks"],
        &[[3, 1], [5, 70]],
        Some([4096, 128]),
        |trial, [rows, blocks]| {
            let x: Vec<BlockQ8_1> = quantize(&random(32 * blocks, 1));
            let w: Vec<BlockQ4_1> = quantize(&random(32 * rows * blocks, 2));
            let arguments =
                (trial.input(&x)?, trial.input(&w)?, trial.output("y", [1, rows])?, blocks);
            trial.launch(kernel, LaunchConfig::new(rows, 32), arguments)?;
            let block_dot = |(w, a): (&BlockQ4_1, &BlockQ8_1)| {
                let products: i32 = (0..32).map(|j| w.code(j) * a.code(j)).sum();
                w.d.to_f64() * a.d.to_f64() * f64::from(products) + w.m.to_f64() * a.s.to_f64()
            };
            trial.expect::<f32>(
                "y",
                |i| row(&w, blocks, i).iter().zip(&x).map(block_dot).sum(),
                1e-4,
            )
        },
    )
}
