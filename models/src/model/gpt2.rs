//! GPT-2: learned positions, LayerNorm, and a feed-forward with GELU.

use qgemm::{Activation, Norm};

use super::{Loader, Model};
use crate::Result;
use crate::blocks::{FeedForward, Layer};

// ANCHOR: assemble
pub fn assemble(file: &mut Loader<'_>) -> Result<Model> {
    let width = file.sizes.width;
    let norm = Norm::layer(file.settings.required_number("attention.layer_norm_epsilon")?);
    let positions = file.floats("position_embd.weight", &[file.sizes.context, width])?;

    file.model(&norm, Some(positions), |file, block, sizes| {
        let up = file.linear(&format!("{block}.ffn_up"), [sizes.hidden, width])?;
        let down = file.linear(&format!("{block}.ffn_down"), [width, sizes.hidden])?;
        Ok(Layer::new(
            file.norm(&format!("{block}.attn_norm"), &norm)?,
            file.attention(block, sizes)?,
            file.norm(&format!("{block}.ffn_norm"), &norm)?,
            FeedForward::new(up, Activation::GeluTanh, down)?,
        )?)
    })
}
// ANCHOR_END: assemble
