//! Memory for what a block passes between its ops.

use qgemm::{DType, Device, Result, Tensor};

use super::ensure;

/// Each part starts on a cache line.
const ALIGNMENT: usize = 128;

/// Memory that a block uses while it runs. Nothing in it lasts, so one serves any number of blocks,
/// with up to as many tokens as it was sized for.
#[derive(Debug)]
pub struct Workspace {
    floats: Tensor,
}

impl Workspace {
    /// Allocates `bytes`, which a block's `workspace_bytes` gives.
    pub fn new(device: &Device, bytes: usize) -> Result<Self> {
        Ok(Self { floats: device.zeros(DType::F32, &[bytes.div_ceil(size_of::<f32>())])? })
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.floats.shape()[0] * size_of::<f32>()
    }

    /// What [`split`](Self::split) takes for this many tokens of `width` values.
    pub(crate) fn bytes_for(tokens: usize, width: usize) -> usize {
        let bytes = tokens.saturating_mul(width).saturating_mul(size_of::<f32>());
        bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX)
    }

    /// Fails unless it has what is `needed` for the tokens of `x`.
    pub(crate) fn check(&self, x: &Tensor, needed: impl Fn(usize) -> usize) -> Result<()> {
        let tokens = token_dimensions(x).iter().product();
        let (found, needed) = (self.bytes(), needed(tokens));
        ensure!(
            found >= needed,
            "the workspace has {found} bytes, but {tokens} tokens need {needed}"
        );
        Ok(())
    }

    /// A tensor with `width` values for each token of `x`, and the rest of the workspace.
    pub(crate) fn split(&self, x: &Tensor, width: usize) -> Result<(Tensor, Self)> {
        let tokens: usize = token_dimensions(x).iter().product();
        let part = self.floats.narrow(0, 0..tokens * width)?;
        let rest = Self::bytes_for(tokens, width) / size_of::<f32>()..self.floats.shape()[0];
        let shape = [token_dimensions(x), &[width]].concat();
        Ok((part.reshape(&shape)?, Self { floats: self.floats.narrow(0, rest)? }))
    }
}

fn token_dimensions(x: &Tensor) -> &[usize] {
    x.shape().split_last().map_or(&[], |(_width, tokens)| tokens)
}
