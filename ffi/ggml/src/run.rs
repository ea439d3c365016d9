//! From a step to the library's calls.

use std::sync::LazyLock;

use qgemm::{
    AttentionOptions, DType, Device, Error, MatmulOptions, Norm, Result, Rope, Softmax, Tensor,
};

use crate::memory::{ALIGNMENT, Memory};
use crate::step::{Op, Rotation, Step};

impl Step {
    // ANCHOR: possible
    /// Whether the library takes it. Asking the ops themselves leaves no list of rules to fall behind them.
    pub fn is_possible(&self) -> bool {
        // SAFETY: the ops are only recorded, in a graph that is never launched.
        static NOWHERE: LazyLock<Result<Memory>> = LazyLock::new(|| unsafe { Memory::imaginary() });
        NOWHERE
            .as_ref()
            .is_ok_and(|memory| memory.device().capture(|device| self.run(device, memory)).is_ok())
    }
    // ANCHOR_END: possible

    /// `device` is that of `memory`, or a handle that records its ops.
    pub fn run(&self, device: &Device, memory: &Memory) -> Result<()> {
        let missing = || Error::Invalid(format!("{:?} lacks an input", self.op));
        let optional =
            |index: usize| self.inputs[index].map(|view| memory.tensor(&view)).transpose();
        let input = |index| optional(index)?.ok_or_else(missing);
        let weight = || memory.weight(&self.inputs[0].ok_or_else(missing)?);
        let y = &mut memory.tensor(&self.output)?;

        match self.op {
            Op::Add => device.add(&input(0)?, &input(1)?, y),
            Op::Mul => device.mul(&input(0)?, &input(1)?, y),
            Op::Scale { factor, shift } => device.scale(&input(0)?, factor, shift, y),
            Op::Activate(activation) => match optional(1)? {
                Some(up) => device.activate_gated(activation, &input(0)?, &up, y),
                None => device.activate(activation, &input(0)?, y),
            },
            Op::Copy => device.copy(&input(0)?, y),
            Op::GetRows if self.reads_a_weight() => {
                device.get_weight_rows(&weight()?, &input(1)?, y)
            }
            Op::GetRows => device.get_rows(&input(0)?, &input(1)?, y),
            Op::SetRows => device.set_rows(&input(0)?, &input(1)?, y),
            Op::Norm { centres, epsilon } => {
                let norm = if centres { Norm::layer(epsilon) } else { Norm::rms(epsilon) };
                let norm = optional(1)?.iter().fold(norm, Norm::gain);
                device.norm(&input(0)?, &optional(2)?.iter().fold(norm, Norm::bias), y)
            }
            Op::Softmax { scale, max_bias } => {
                let options = Softmax::default().scale(scale).alibi(max_bias);
                let options = optional(1)?.iter().fold(options, Softmax::mask);
                device.softmax(&input(0)?, &optional(2)?.iter().fold(options, Softmax::sinks), y)
            }
            Op::Rope(rotation) => {
                let rope = optional(2)?.iter().fold(rotation.rope(), Rope::frequency_factors);
                let (x, Rotation { offset, .. }) = (input(0)?, rotation);
                let turned = offset..x.shape()[3];
                device.copy(&x.narrow(3, 0..offset)?, &mut y.narrow(3, 0..offset)?)?;
                device.rope(
                    &x.narrow(3, turned.clone())?,
                    &input(1)?,
                    &rope,
                    &mut y.narrow(3, turned)?,
                )
            }
            Op::Attention { scale, max_bias, soft_cap } => {
                let options =
                    AttentionOptions::default().scale(scale).alibi(max_bias).soft_cap(soft_cap);
                let options = optional(3)?.iter().fold(options, AttentionOptions::mask);
                let options = optional(4)?.iter().fold(options, AttentionOptions::sinks);
                let [k, v] = as_f16(device, memory, [input(1)?, input(2)?], optional(5)?)?;
                device.attention_with(&input(0)?, &k, &v, y, &options)
            }
            Op::Matmul(activation) => {
                let bias = optional(2)?.map(|bias| bias.reshape(&y.shape()[3..])).transpose()?;
                let options = bias.iter().fold(MatmulOptions::default(), MatmulOptions::bias);
                let options = activation.into_iter().fold(options, MatmulOptions::activation);
                let options = optional(3)?.iter().fold(options, MatmulOptions::gate);
                let options = optional(4)?.iter().fold(options, MatmulOptions::residual);
                device.matmul_with(&input(1)?, &weight()?, y, &options)
            }
        }
    }
}

impl Rotation {
    fn rope(self) -> Rope {
        let rope = if self.is_neox { Rope::neox(self.base) } else { Rope::normal(self.base) }
            .channels(self.channels)
            .frequency_scale(self.frequency_scale)
            .magnitude(self.magnitude)
            .yarn(self.original_context, self.yarn_strength, self.betas[0], self.betas[1]);
        if self.rounds_ramp { rope } else { rope.exact_ramp() }
    }
}

/// Attention reads only f16s that are evenly spaced. A cache of another type is converted first, and one
/// whose `rows` are named for each batch is gathered. Negative rows are padding, which the mask hides.
fn as_f16(
    device: &Device,
    memory: &Memory,
    mut caches: [Tensor; 2],
    rows: Option<Tensor>,
) -> Result<[Tensor; 2]> {
    let shape_for = |cache: &Tensor| match (cache.shape(), rows.as_ref().map(Tensor::shape)) {
        (&[_, heads, _, size], Some(&[.., batches, keys])) => {
            Some(vec![batches, heads, keys, size])
        }
        (shape, _) => (cache.dtype() != DType::F16).then(|| shape.to_vec()),
    };
    let shapes = caches.each_ref().map(shape_for);
    let room =
        |shape: &Vec<usize>| (2 * shape.iter().product::<usize>()).next_multiple_of(ALIGNMENT);
    let (mut offset, total) = (0, shapes.iter().flatten().map(room).sum());
    for (cache, shape) in caches.iter_mut().zip(&shapes) {
        let Some(shape) = shape else { continue };
        let mut converted = memory.temporary(total)?.view(offset, DType::F16, shape, None)?;
        match &rows {
            Some(rows) => device.get_padded_rows(cache, &rows.transpose(1, 2)?, &mut converted)?,
            None => device.copy(cache, &mut converted)?,
        }
        offset += room(shape);
        *cache = converted;
    }
    Ok(caches)
}
