//! Rotary position embedding.

use compat::DType;
use kernels::accesses;
use kernels::rotation::{Axes, Frequencies};
use kernels::rowwise::access::Access;
use kernels::rowwise::rope::{MAX_THREADS, Positions, Settings, rope};
use simt::{LaunchConfig, warp};

use super::arguments::{Operand, divisor, fastest, partition};
use super::checks::{MAX_ROWS, Output};
use super::map::Arithmetic;
use crate::error::ensure;
use crate::ops::blocks_for;
use crate::reference::rowwise::{Rotation, Yarn, rotate};
use crate::tensor::Strided;
use crate::{Device, Result, Tensor};

/// A sine and a cosine for each pair must fit in a block's shared memory.
const MAX_CHANNELS: usize = 8192;

/// How [`Device::rope`] turns a head: pair `i` of `n` channels by `position · base^(−2i/n)` radians.
#[derive(Clone, Debug)]
#[must_use]
pub struct Rope {
    pub(crate) rotation: Rotation,
    pub(crate) channels: Option<usize>,
    pub(crate) factors: Option<Tensor>,
}

impl Rope {
    /// Pairs of neighbours, `(2i, 2i + 1)`: what Llama has in a GGUF file.
    pub fn normal(base: f32) -> Self {
        Self::new(false, base)
    }

    /// Pairs with a channel in each half, `(i, i + n/2)`.
    pub fn neox(base: f32) -> Self {
        Self::new(true, base)
    }

    fn new(is_neox: bool, base: f32) -> Self {
        let base = base.into();
        let rotation = Rotation {
            is_neox,
            axes: Axes::default(),
            base,
            frequency_scale: 1.0,
            magnitude: 1.0,
            yarn: None,
            rounds_ramp: true,
        };
        Self { rotation, channels: None, factors: None }
    }

    /// Turns only the first `channels` of each head, and copies the rest: ggml's `n_dims`.
    pub fn channels(self, channels: usize) -> Self {
        Self { channels: Some(channels), ..self }
    }

    /// Gives each token four positions, such as its time, height and width, of which each turns one of these `sections` of
    /// neighbouring pairs. That is Qwen2-VL's M-RoPE. The positions are then `[4, batches or 1, tokens]`.
    pub fn sections(mut self, sections: [u16; 4]) -> Self {
        self.rotation.axes = Axes { sections: sections.map(u32::from), is_interleaved: 0 };
        self
    }

    /// The same, but the first three axes take turns pair by pair, as in Qwen3-VL. Any pair that is left has the fourth.
    pub fn interleaved_sections(mut self, sections: [u16; 4]) -> Self {
        self.rotation.axes = Axes { sections: sections.map(u32::from), is_interleaved: 1 };
        self
    }

    /// Divides each pair's frequency by its own factor, as Llama 3.1 does.
    pub fn frequency_factors(self, factors: &Tensor) -> Self {
        Self { factors: Some(factors.clone()), ..self }
    }

    /// Multiplies the frequencies by `scale`: ¼ stretches the context four times.
    pub fn frequency_scale(mut self, scale: f32) -> Self {
        self.rotation.frequency_scale = scale.into();
        self
    }

    /// Multiplies the channels that turn by `magnitude`: ggml's `attn_factor`.
    pub fn magnitude(mut self, magnitude: f32) -> Self {
        self.rotation.magnitude = magnitude.into();
        self
    }

    /// YaRN, which spares fast pairs from the [frequency scale](Self::frequency_scale), and multiplies
    /// the magnitude by `1 − 0.1 · ln scale`.
    ///
    /// A pair is fast if it makes more than `beta_fast` turns (usually 32) in the `original_context`,
    /// and slow under `beta_slow` (usually 1). `strength` is ggml's `ext_factor`: usually 1, and 0 for
    /// no YaRN at all.
    pub fn yarn(
        mut self,
        original_context: u32,
        strength: f32,
        beta_fast: f32,
        beta_slow: f32,
    ) -> Self {
        self.rotation.yarn = (strength != 0.0).then(|| Yarn {
            original_context: original_context.into(),
            strength: strength.into(),
            betas: [beta_fast, beta_slow].map(f64::from),
        });
        self
    }

    /// Leaves the ends of YaRN's ramp from fast pairs to slow ones unrounded: ggml's `truncate = false`.
    pub fn exact_ramp(mut self) -> Self {
        self.rotation.rounds_ramp = false;
        self
    }

    pub(crate) fn check_numbers(&self) -> Result<()> {
        let positive = |what: &str, value: f64| {
            let is_valid = value.is_finite() && value > 0.0;
            ensure!(is_valid, Invalid, "{what} must be finite and above zero, not {value}");
            Ok(())
        };
        let Rotation { base, frequency_scale, magnitude, yarn, .. } = self.rotation;
        positive("the base", base)?;
        positive("the frequency scale", frequency_scale)?;
        ensure!(magnitude.is_finite(), Invalid, "the magnitude must be finite, not {magnitude}");
        let Some(Yarn { original_context, strength, betas }) = yarn else { return Ok(()) };
        ensure!(strength.is_finite(), Invalid, "YaRN's strength must be finite, not {strength}");
        let slows_down = base > 1.0;
        ensure!(slows_down, Invalid, "YaRN needs a base above 1, not {base}");
        positive("YaRN's original context", original_context)?;
        betas.into_iter().try_for_each(|beta| positive("each of YaRN's betas", beta))
    }
}

impl Rotation {
    /// As kernels take them, for a head in which so many `pairs` turn.
    pub(crate) fn frequencies(self, pairs: usize) -> Frequencies {
        let [ramp_start, ramp_length] = self.ramp(2 * pairs);
        let ratio = self.base.powf(-1.0 / pairs as f64);
        Frequencies { ratio, scales: self.scales(), ramp_start, ramp_step: ramp_length.recip() }
    }
}

impl Device {
    /// Turns each head of `x[tokens, heads, channels]` by its token's position. It works in place.
    ///
    /// `positions` holds an I32 for each token. `x` may have a dimension of batches in front, and
    /// `positions` too. The angles are worked out in f64, so they are right at any position.
    pub fn rope(&self, x: &Tensor, positions: &Tensor, rope: &Rope, y: &mut Tensor) -> Result<()> {
        rope.check_numbers()?;
        let shape = x.shape();
        ensure!(shape.len() >= 3, Shape, "x has shape {shape:?}, not [tokens, heads, channels]");
        let output = Output::new(self, y, "y")?;
        let is_in_place = output.input(x, "x")?.is_same_view(&output.view);
        let [batches, tokens, heads, width] = output.view.shape;
        let channels = rope.channels.unwrap_or(width);
        ensure!(
            channels.is_multiple_of(2) && channels <= width.min(MAX_CHANNELS),
            Shape,
            "can't turn {channels} channels: it must be an even number, at most a head's {width} and at most {MAX_CHANNELS}"
        );
        let fits = heads * channels <= MAX_ROWS;
        ensure!(fits, Shape, "a token can have at most {MAX_ROWS} channels that turn");
        let axes = if rope.rotation.axes.sections == [0; 4] { 1 } else { 4 };
        let found = positions.shape();
        ensure!(
            axes == 1 || positions.layout().shape[1] == axes,
            Shape,
            "the positions have shape {found:?}, not [4, batches or 1, tokens]"
        );
        let positions =
            output.indices(positions, &[DType::I32], [axes, batches, tokens], "the positions")?;
        let factors =
            output.vector(rope.factors.as_ref(), channels / 2, "the frequency factors")?;

        let last = shape.len() - 1;
        if channels < width && !is_in_place {
            let [x, y] = [x, y].map(|tensor| tensor.narrow(last, channels..width));
            self.map(&x?, Arithmetic::None, None, &y?)?;
        }
        let [x, y] =
            [x, y].map(|tensor| tensor.narrow(last, 0..channels).map(|part| part.layout()));
        let (x, y, rotation) = (x?, y?, rope.rotation);
        if y.is_empty() {
            Ok(())
        } else if self.is_reference() {
            self.submit_to_cpu(move |cpu| {
                let (mut values, positions) = (cpu.read(&x)?, cpu.read_indices(&positions)?);
                rotate(&mut values, &positions, rotation, cpu.read_optional(&factors)?)?;
                cpu.write(&y, &values)
            })
        } else {
            self.launch_rope([x, positions, y], rotation, factors)
        }
    }

    /// Turns all channels of `x`.
    fn launch_rope(
        &self,
        [x, positions, y]: [Strided; 3],
        rotation: Rotation,
        factors: Option<Strided>,
    ) -> Result<()> {
        let [batches, tokens, heads, channels] = y.shape;
        let pairs = channels / 2;
        // Each half of a head must be whole vectors.
        let half = Strided { shape: [batches, tokens, heads, pairs], ..y.clone() };
        let (kernel, threads_per_head) =
            accesses!(fastest!([&x, &y, &half], A => (rope::<A>(), pairs / A::WIDTH)));
        let blocks_per_row = (heads * threads_per_head).div_ceil(MAX_THREADS as usize);
        let threads = ((heads * threads_per_head).div_ceil(blocks_per_row) as u32)
            .next_multiple_of(warp::SIZE);
        let config = LaunchConfig::new(blocks_for(batches * tokens * blocks_per_row, 1)?, threads)
            .shared_bytes((channels * size_of::<f32>()) as u32)
            .overlapping();
        let partition = partition([1, batches, tokens, channels], blocks_per_row);
        self.submit(move |queue| {
            let settings = Settings {
                frequencies: rotation.frequencies(pairs),
                factors: factors.input().first,
                axes: rotation.axes,
                magnitude: rotation.gain() as f32,
                is_neox: rotation.is_neox.into(),
                heads: heads as u32,
                threads_per_head: divisor(threads_per_head),
            };
            let arguments =
                (x.input(), Positions(positions.broadcast()), y.output(), partition, settings);
            // SAFETY: the partition and the settings are of the shape that `x` and `y` have. Each token has
            // a position, each pair a factor and its shared memory, and the instance suits the alignment.
            unsafe { queue.launch(kernel, config, arguments) }
        })
    }
}
