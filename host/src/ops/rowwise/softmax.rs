//! Softmax.

use kernels::accesses;
use kernels::rowwise::softmax::{Settings, softmax};

use super::arguments::{Operand, fastest, group_per_row, row_fits};
use super::checks::Output;
use crate::error::ensure;
use crate::reference::rowwise as reference;
use crate::tensor::Strided;
use crate::{Device, Result, Tensor};

/// The scores that [`Device::softmax`] works on: `scale · x + slope · mask`, and by default just `x`.
///
/// It takes `x` to be `[batch, head, query, key]`, or the last few of those.
#[derive(Clone, Debug)]
#[must_use]
pub struct Softmax {
    scale: f32,
    mask: Option<Tensor>,
    max_bias: f32,
    sinks: Option<Tensor>,
}

impl Default for Softmax {
    fn default() -> Self {
        Self { scale: 1.0, mask: None, max_bias: 0.0, sinks: None }
    }
}

impl Softmax {
    /// Multiplies `x` by `scale`.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Adds `mask`, in which −∞ hides a key whatever `x` holds there. Its rows are as long as those
    /// of `x`. It may have queries to spare, and repeats in any dimension in which it is shorter.
    pub fn mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// Multiplies the mask, which then holds distances, by ALiBi's slope for each head: from
    /// `2^(−max_bias / heads)` down to `2^−max_bias`. Zero turns it off.
    pub fn alibi(self, max_bias: f32) -> Self {
        Self { max_bias, ..self }
    }

    /// Gives each head one more score, which takes its part of the total but has no output.
    pub fn sinks(self, sinks: &Tensor) -> Self {
        Self { sinks: Some(sinks.clone()), ..self }
    }
}

impl Device {
    /// The softmax of each row of `x`. A row that is all masked gives zeros. It works in place.
    pub fn softmax(&self, x: &Tensor, options: &Softmax, y: &mut Tensor) -> Result<()> {
        let Softmax { scale, max_bias, .. } = *options;
        ensure!(scale.is_finite(), Invalid, "the scale must be finite, not {scale}");
        let is_valid = max_bias.is_finite() && max_bias >= 0.0;
        ensure!(is_valid, Invalid, "ALiBi's bias must be finite and zero or more, not {max_bias}");
        let has_distances = options.mask.is_some() || max_bias == 0.0;
        ensure!(has_distances, Invalid, "ALiBi needs a mask, which holds the distances");
        let y = Output::new(self, y, "y")?;
        let (x, heads) = (y.input(x, "x")?, y.view.shape[1]);
        let mask = options.mask.as_ref().map(|mask| checked_mask(&y, mask)).transpose()?;
        let (sinks, y) = (y.vector(options.sinks.as_ref(), heads, "the sinks")?, y.view);
        if y.is_empty() {
            return Ok(());
        }

        if self.is_reference() {
            return self.submit_to_cpu(move |cpu| {
                let mut values = cpu.read(&x)?;
                let extras = [cpu.read_optional(&mask)?, cpu.read_optional(&sinks)?];
                reference::softmax(&mut values, scale, max_bias, extras);
                cpu.write(&y, &values)
            });
        }
        let kernel = accesses!(fastest!([&x, &mask, &y], A => {
            if row_fits(y.shape) { softmax::<A, true>() } else { softmax::<A, false>() }
        }));
        let ((partition, config), first_heads) = (group_per_row(y.shape)?, 1 << heads.ilog2());
        self.submit(move |queue| {
            let (mask, sinks) = (mask.broadcast(), sinks.input().first);
            let slope_step = max_bias / first_heads as f32;
            let settings = Settings { mask, sinks, scale, first_heads, slope_step };
            // SAFETY: the partition is of the shape that `x` and `y` have and that the mask fills, each head
            // has a sink, and the instance suits their alignment and the length of a row.
            unsafe { queue.launch(kernel, config, (x.input(), y.output(), partition, settings)) }
        })
    }
}

/// `mask` without its spare rows.
fn checked_mask(y: &Output<'_>, mask: &Tensor) -> Result<Strided> {
    let ([.., queries, keys], [.., rows, columns]) = (y.view.shape, mask.layout().shape);
    ensure!(columns == keys, Shape, "the mask has rows of {columns} values, but x of {keys}");
    match mask.shape().len().checked_sub(2) {
        Some(dimension) if rows > queries => {
            y.repeated(&mask.narrow(dimension, 0..queries)?, "the mask")
        }
        _ => y.repeated(mask, "the mask"),
    }
}
