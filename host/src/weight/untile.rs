//! From the [tiled](kernels::formats::layout::Tiled) order back to ggml's.

use compat::DType;
use kernels::formats::Format;
use kernels::formats::layout::{FLOAT_FIELD, tiled_field_offset};
use kernels::weight_formats;
use rayon::prelude::*;

use super::ROWS;
use crate::formats::dispatch;

/// For whole row groups, whose rows take `row_bytes` each.
pub fn in_place(dtype: DType, row_bytes: usize, bytes: &mut [u8]) {
    let fields = weight_formats!(dispatch!(dtype, F => F::FIELDS));
    bytes.par_chunks_mut(ROWS * row_bytes).for_each(|group| {
        let tiled = group.to_vec();
        for (row, bytes) in group.chunks_mut(row_bytes).enumerate() {
            match fields {
                Some(fields) => gather_blocks(&tiled, fields, row, bytes),
                None => gather_floats(&tiled, dtype.block_bytes(), row, bytes),
            }
        }
    });
}

fn gather_blocks(tiled: &[u8], fields: &[u32], row: usize, bytes: &mut [u8]) {
    let (mut lengths, mut offset) = (fields.iter().cycle(), 0);
    while let Some(length) = lengths.next().map(|&length| length as usize)
        && offset < bytes.len()
    {
        bytes[offset..][..length].copy_from_slice(&tiled[ROWS * offset + row * length..][..length]);
        offset += length;
    }
}

fn gather_floats(tiled: &[u8], float_bytes: usize, row: usize, bytes: &mut [u8]) {
    for (index, field) in (0..).zip(bytes.chunks_mut(FLOAT_FIELD as usize)) {
        let first = tiled_field_offset(row as u32, index, float_bytes);
        field.copy_from_slice(&tiled[first..][..field.len()]);
    }
}
