//! Chapters 4 to 6.

use bytemuck::cast_slice;
use compat::{BlockQ4_0, BlockQ4_1, BlockQ8_1, Quantize, Quantized};
use simt::{Global, GlobalMut, Kernel, LaunchConfig};

use super::{In, Out, dot, random, random_words};
use crate::budget::Budget::Dp4aProducts;
use crate::failure::Outcome;
use crate::trial::Trial;

const BLOCKS: usize = 8;
const VALUES: usize = 32 * BLOCKS;

/// Random blocks, and the values that they stand for.
fn blocks<Q: Quantize + Quantized>(seed: u64) -> (Vec<Q>, Vec<f32>) {
    let blocks = Vec::from_iter(random(VALUES, seed).as_chunks().0.iter().map(Q::quantize));
    let values = (0..VALUES).map(|i| blocks[i / 32].value(i % 32)).collect();
    (blocks, values)
}

/// The block of `values` that has value `i`.
fn block_of(values: &[f32], i: usize) -> &[f32] {
    &values[i / 32 * 32..][..32]
}

pub fn symmetric(trial: &mut Trial, kernel: Kernel<(In, Out, GlobalMut<i8>)>) -> Outcome {
    let mut x = random(VALUES, 1);
    x[VALUES - 32..].fill(0.0);
    let arguments =
        (trial.input(&x)?, trial.output("scales", BLOCKS)?, trial.output("codes", VALUES)?);
    trial.launch(kernel, LaunchConfig::new(BLOCKS as u32, 32), arguments)?;
    let scale = |i| block_of(&x, i).iter().fold(0.0_f32, |most, x| most.max(x.abs())) / 127.0;
    trial.expect::<f32>("scales", |block| scale(32 * block).into(), 1e-7)?;
    trial.expect::<i8>("codes", |i| ((x[i] / scale(i)).round() as i8).into(), 0.0)
}

pub fn asymmetric(trial: &mut Trial, kernel: Kernel<(In, Out)>) -> Outcome {
    let x = Vec::from_iter(random(VALUES, 1).iter().map(|x| x + 10.0));
    let arguments = (trial.input(&x)?, trial.output("rounded", VALUES)?);
    trial.launch(kernel, LaunchConfig::new(BLOCKS as u32, 32), arguments)?;
    let rounded = |i: usize| {
        let values = || block_of(&x, i).iter().copied().map(f64::from);
        let least = values().fold(f64::MAX, f64::min);
        let scale = (values().fold(f64::MIN, f64::max) - least) / 15.0;
        least + scale * ((f64::from(x[i]) - least) / scale).round()
    };
    trial.expect::<f32>("rounded", rounded, 1e-5)
}

pub fn dequantize(trial: &mut Trial, kernel: Kernel<(Global<BlockQ4_0>, Out)>) -> Outcome {
    let (blocks, values) = blocks(1);
    let arguments = (trial.input(&blocks)?, trial.output("weights", VALUES)?);
    trial.launch(kernel, LaunchConfig::new(BLOCKS as u32, 16), arguments)?;
    trial.expect::<f32>("weights", |i| values[i].into(), 0.0)
}

pub fn compensate(
    trial: &mut Trial,
    kernel: Kernel<(Global<BlockQ4_1>, Global<BlockQ8_1>, Out)>,
) -> Outcome {
    let ((w_blocks, w), (x_blocks, x)) = (blocks(1), blocks(2));
    let arguments = (trial.input(&w_blocks)?, trial.input(&x_blocks)?, trial.output("y", BLOCKS)?);
    trial.launch(kernel, LaunchConfig::new(1, BLOCKS as u32), arguments)?;
    // The stored sum is an f16, and `m · s_a` can be 30.
    trial.expect::<f32>("y", |i| dot(block_of(&w, 32 * i), block_of(&x, 32 * i)), 0.03)
}

type Words<const N: usize> = Global<[u32; N]>;

pub fn dp4a(trial: &mut Trial, kernel: Kernel<(Words<4>, Words<8>, GlobalMut<i32>)>) -> Outcome {
    let (codes, x) = (random_words(4 * BLOCKS, 1), random_words(8 * BLOCKS, 2));
    let views = (trial.input(cast_slice(&codes))?, trial.input(cast_slice(&x))?);
    let sums = trial.output("sums", BLOCKS)?;
    trial.launch(kernel, LaunchConfig::new(1, BLOCKS as u32), (views.0, views.1, sums))?;
    let (codes, x): (&[[u8; 16]], &[[i8; 32]]) = (cast_slice(&codes), cast_slice(&x));
    let code = |i: usize, j: usize| f64::from(codes[i][j % 16] >> (j / 16 * 4) & 0xF);
    trial.expect::<i32>("sums", |i| (0..32).map(|j| code(i, j) * f64::from(x[i][j])).sum(), 0.0)?;
    trial.within(&[Dp4aProducts(VALUES as u64)])
}
