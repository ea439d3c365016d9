//! From the [tiled](kernels::formats::layout::Tiled) order back to ggml's.

use compat::DType;
use kernels::formats::Format;
use kernels::formats::layout::FLOAT_FIELD;
use kernels::weight_formats;
use rayon::prelude::*;

use super::ROWS;
use crate::formats::dispatch;

/// For whole row groups, whose rows take `row_bytes` each.
pub fn in_place(dtype: DType, row_bytes: usize, bytes: &mut [u8]) {
    let fields = weight_formats!(dispatch!(dtype, F => F::FIELDS)).unwrap_or(&[FLOAT_FIELD]);
    bytes.par_chunks_mut(ROWS * row_bytes).for_each(|group| {
        let tiled = group.to_vec();
        let (mut lengths, mut offset) = (fields.iter().cycle(), 0);
        while let Some(length) = lengths.next().map(|&length| length as usize)
            && offset < row_bytes
        {
            for (row, field) in tiled[ROWS * offset..].chunks(length).take(ROWS).enumerate() {
                group[row * row_bytes + offset..][..length].copy_from_slice(field);
            }
            offset += length;
        }
    });
}
