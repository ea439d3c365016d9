//! Converting between ggml's order and the [tiled](kernels::layout::Tiled) one.

use compat::DType;
use kernels::format::Format;
use kernels::layout::GROUP_ROWS;
use kernels::weight_formats;
use rayon::prelude::*;

use crate::formats::dispatch;

pub const ROWS: usize = GROUP_ROWS as usize;

#[derive(Clone, Copy)]
pub enum Direction {
    Tile,
    Untile,
}

/// Converts whole groups of quantized rows, of `row_bytes` each.
pub fn convert(direction: Direction, dtype: DType, row_bytes: usize, from: &[u8], to: &mut [u8]) {
    type Converter = fn(Direction, &[u8], &mut [u8]);
    let convert_group = weight_formats!(dispatch!(dtype, F => convert_group::<F> as Converter));
    let convert_group = convert_group.expect("only quantized weights are tiled");
    let groups = from.par_chunks(ROWS * row_bytes).zip(to.par_chunks_mut(ROWS * row_bytes));
    groups.for_each(|(from, to)| convert_group(direction, from, to));
}

fn convert_group<F: Format>(direction: Direction, from: &[u8], to: &mut [u8]) {
    let row_bytes = from.len() / ROWS;
    for block in (0..row_bytes).step_by(F::BYTES) {
        let mut field = block;
        for length in F::FIELDS.iter().map(|&length| length as usize) {
            for row in 0..ROWS {
                let (raw, tiled) = (row * row_bytes + field, ROWS * field + row * length);
                let (source, target) = match direction {
                    Direction::Tile => (raw, tiled),
                    Direction::Untile => (tiled, raw),
                };
                to[target..][..length].copy_from_slice(&from[source..][..length]);
            }
            field += length;
        }
    }
}
