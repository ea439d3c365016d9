//! Whether quantized weights can be decoded to f16s, as tensor cores need.

use bytemuck::pod_read_unaligned;
use compat::{DType, f16};
use kernels::format::Format;
use kernels::weight_formats;
use rayon::prelude::*;

use crate::formats::dispatch;

/// Whether the scales of any block in `bytes` allow a value past the largest f16. No real model's do.
pub fn may_exceed_f16(dtype: DType, bytes: &[u8]) -> bool {
    weight_formats!(dispatch!(dtype, F => any_block_may::<F>(bytes))).unwrap_or(false)
}

fn any_block_may<F: Format>(bytes: &[u8]) -> bool {
    // Centred codes reach down to −ZERO. The rest are 8-bit ones, or at most 5 bits above a minimum.
    let largest_code = match (F::ZERO, F::HAS_MIN) {
        (0, false) => 128.0,
        (0, true) => 31.0,
        (zero, _) => zero as f32,
    };
    bytes.par_chunks(F::BYTES).with_min_len(1024).map(pod_read_unaligned::<F>).any(|block| {
        let bound =
            |index| block.scale(index).abs() * largest_code + block.min(index).unwrap_or(0.0).abs();
        (0..F::VALUES)
            .step_by(F::SCALE_VALUES as usize)
            .any(|index| bound(index) > f16::MAX.to_f32())
    })
}
