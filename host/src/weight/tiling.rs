//! Converting between ggml's order and the [tiled](kernels::formats::layout::Tiled) one.

use compat::DType;
use kernels::formats::Format;
use kernels::formats::fragments::CHUNK;
use kernels::formats::layout::{FLOAT_FIELD, GROUP_ROWS};
use kernels::weight_formats;
use rayon::prelude::*;

use crate::formats::dispatch;

pub const ROWS: usize = GROUP_ROWS as usize;

#[derive(Clone, Copy)]
pub enum Direction {
    Tile,
    Untile,
}

/// Whether matrices of this type and width have a tiled form.
pub fn applies(dtype: DType, columns: usize) -> bool {
    // Only tensor cores gain from tiled floats, and they take whole chunks.
    let pays =
        dtype.is_quantized() || dtype != DType::F32 && columns.is_multiple_of(CHUNK as usize);
    pays && columns > 0
}

/// Converts whole groups of rows, of `row_bytes` each.
pub fn convert(direction: Direction, dtype: DType, row_bytes: usize, from: &[u8], to: &mut [u8]) {
    // Each instance has its fields' lengths as constants, which makes their copies cheap.
    type Converter = fn(Direction, &[u8], &mut [u8]);
    let for_floats: Converter =
        |direction, from, to| convert_group(direction, &[FLOAT_FIELD], from, to);
    let for_blocks: Option<Converter> = weight_formats!(
        dispatch!(dtype, F => |direction, from, to| convert_group(direction, F::FIELDS, from, to))
    );
    let convert_group = for_blocks.unwrap_or(for_floats);
    let groups = from.par_chunks(ROWS * row_bytes).zip(to.par_chunks_mut(ROWS * row_bytes));
    groups.for_each(|(from, to)| convert_group(direction, from, to));
}

#[inline(always)]
fn convert_group(direction: Direction, fields: &[u32], from: &[u8], to: &mut [u8]) {
    let (row_bytes, mut field) = (from.len() / ROWS, 0);
    while field < row_bytes {
        for length in fields.iter().map(|&length| length as usize) {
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
