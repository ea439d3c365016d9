//! Llama: rotary positions, RMSNorm, and a feed-forward with SwiGLU.

use compat::gguf::Value;
use qgemm::{Activation, Norm, Rope};

use super::{Loader, Model};
use crate::blocks::{FeedForward, Layer};
use crate::{Error, Result};

// ANCHOR: assemble
pub fn assemble(file: &mut Loader<'_>) -> Result<Model> {
    let width = file.sizes.width;
    let norm = Norm::rms(file.settings.required_number("attention.layer_norm_rms_epsilon")?);
    let rope = rope(file)?;

    file.model(&norm, None, |file, block, sizes| {
        let gate = file.linear(&format!("{block}.ffn_gate"), [sizes.hidden, width])?;
        let up = file.linear(&format!("{block}.ffn_up"), [sizes.hidden, width])?;
        let down = file.linear(&format!("{block}.ffn_down"), [width, sizes.hidden])?;
        Ok(Layer::new(
            file.norm(&format!("{block}.attn_norm"), &norm)?,
            file.attention(block, sizes)?.rope(rope.clone()),
            file.norm(&format!("{block}.ffn_norm"), &norm)?,
            FeedForward::gated(gate, up, Activation::Silu, down)?,
        )?)
    })
}
// ANCHOR_END: assemble

/// RoPE, with whatever stretches it over a longer context. The defaults are llama.cpp's.
fn rope(file: &mut Loader<'_>) -> Result<Rope> {
    let (settings, sizes) = (file.settings, file.sizes);
    let channels = settings.count("rope.dimension_count")?.unwrap_or(sizes.head_size);
    let mut rope = Rope::normal(settings.number("rope.freq_base")?.unwrap_or(10000.0))
        .channels(channels)
        .magnitude(settings.number("rope.scaling.attn_factor")?.unwrap_or(1.0));
    if let Some(factors) = file.optional_floats("rope_freqs.weight", &[channels / 2])? {
        rope = rope.frequency_factors(&factors);
    }

    let stretch = settings.number("rope.scaling.factor")?.or(settings.number("rope.scale_linear")?);
    let scale = stretch.filter(|&stretch| stretch != 0.0).map_or(1.0, f32::recip);
    match settings.get("rope.scaling.type", "a string", Value::as_str)?.unwrap_or("linear") {
        "none" => Ok(rope),
        "linear" => Ok(rope.frequency_scale(scale)),
        "yarn" => {
            let original = settings.count("rope.scaling.original_context_length")?;
            Ok(rope.frequency_scale(scale).yarn(
                original.unwrap_or(sizes.context) as u32,
                1.0,
                32.0,
                1.0,
            ))
        }
        other => {
            let (name, supported) = (other.into(), "none, linear and yarn");
            Err(Error::Unsupported { what: "RoPE scaling", name, supported })
        }
    }
}
