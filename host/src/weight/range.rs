//! Whether quantized weights can be decoded to f16s, as tensor cores need.

use bytemuck::pod_read_unaligned;
use compat::{DType, f16};
use kernels::formats::Format;
use kernels::weight_formats;
use rayon::prelude::*;

use crate::formats::dispatch;

/// Whether the scales of any block in `bytes` allow a value past the largest f16. No real model's do.
pub fn may_exceed_f16(dtype: DType, bytes: &[u8]) -> bool {
    const BLOCKS_PER_TASK: usize = 1024;
    let test = weight_formats!(dispatch!(dtype, F => any_block_may::<F> as fn(&[u8]) -> bool));
    test.is_some_and(|test| bytes.par_chunks(BLOCKS_PER_TASK * dtype.block_bytes()).any(test))
}

fn any_block_may<F: Format>(bytes: &[u8]) -> bool {
    // Centred codes reach down to −ZERO. The rest are 8-bit ones, or at most 5 bits above a minimum.
    let largest_code = match (F::ZERO, F::HAS_MIN) {
        (0, false) => 128.0,
        (0, true) => 31.0,
        (zero, _) => zero as f32,
    };
    bytes.chunks(F::BYTES).map(pod_read_unaligned::<F>).any(|block| {
        let bound =
            |index| block.scale(index).abs() * largest_code + block.min(index).unwrap_or(0.0).abs();
        (0..F::VALUES)
            .step_by(F::SCALE_VALUES as usize)
            .any(|index| bound(index) > f16::MAX.to_f32())
    })
}
