//! Quantized weights multiplied in f32s, for the rare ones that an f16 can't hold.

use simt::fma;

use crate::formats::layout::{Layout, Weights};
use crate::formats::{Format, SUB_BLOCK, unpack, values};

/// `sum` plus the products of pair `pair` of `row`, where `load(column)` gives a sub-block's activations.
pub fn add_pair<F: Format, L: Layout>(
    mut sum: f32,
    w: Weights<F, L>,
    row: u32,
    pair: u32,
    load: impl Fn(u32) -> [f32; SUB_BLOCK as usize],
) -> f32 {
    let (sub_blocks, indices) = (unpack::<F>(w.fetch(row, pair), pair), F::sub_blocks(pair));
    for which in 0..2 {
        let (weights, activations) =
            (values::<F>(sub_blocks[which]), load(indices[which] * SUB_BLOCK));
        for i in 0..weights.len() {
            sum = fma(weights[i], activations[i], sum);
        }
    }
    sum
}
