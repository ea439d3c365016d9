//! What a node computes, and the library's calls that do it.

use super::{Value, View};
use crate::reference::rowwise::Rotation;
use crate::{Activation, AttentionOptions, Device, Error, MatmulOptions, Result};
use crate::{Norm, Rope, Softmax, Tensor, Weight};

/// What a node computes. Each lists its inputs in order, with the optional ones in brackets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    /// x, other.
    Add,
    /// x, other.
    Mul,
    /// x.
    Scale {
        /// What it is multiplied by.
        factor: f32,
        /// What is then added.
        shift: f32,
    },
    /// x, (what its result is multiplied by).
    Activate(Activation),
    /// x.
    Copy,
    /// table, indices, (what the rows are added to).
    GetRows,
    /// x, indices. The output is the table.
    SetRows,
    /// x, (what is added to it first), (gain), (bias). That sum is its second output.
    Norm {
        /// Whether it is LayerNorm, rather than RMSNorm.
        centres: bool,
        /// What is added under the root.
        epsilon: f32,
    },
    /// x, (mask), (sinks).
    Softmax {
        /// As in [`Softmax::scale`].
        scale: f32,
        /// As in [`Softmax::alibi`].
        max_bias: f32,
    },
    /// x, positions, (frequency factors).
    Rope(RopeSettings),
    /// q, k, v, (mask), (sinks), (for each batch, the rows of k and v that it has), (positions).
    Attention {
        /// As in [`AttentionOptions::scale`].
        scale: Option<f32>,
        /// As in [`AttentionOptions::alibi`].
        max_bias: f32,
        /// As in [`AttentionOptions::soft_cap`].
        soft_cap: f32,
    },
    /// w, x, (bias), (gate), (residual), as in [`MatmulOptions`].
    Matmul(Option<Activation>),
}

/// The places of the optional inputs that passes fill in or take away.
pub(super) mod slot {
    pub const ROWS_ADDEND: usize = 2;
    pub const NORM_ADDEND: usize = 1;
    pub const NORM_GAIN: usize = 2;
    pub const NORM_BIAS: usize = 3;
    pub const POSITIONS: usize = 6;
    pub const BIAS: usize = 2;
    pub const GATE: usize = 3;
    pub const RESIDUAL: usize = 4;
}

/// A [`Rope`] without its tensor of frequency factors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RopeSettings {
    rotation: Rotation,
    channels: Option<usize>,
    offset: usize,
}

impl RopeSettings {
    /// For heads whose first `offset` channels come before those that turn.
    pub fn new(rope: &Rope, offset: usize) -> Self {
        Self { rotation: rope.rotation, channels: rope.channels, offset }
    }
}

/// One op, with the places of what it reads and writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Node<V = Value> {
    /// What it computes.
    pub op: Op,
    /// In the order that its op lists them.
    pub inputs: [Option<View<V>>; 7],
    /// Its result.
    pub output: View<V>,
    /// A result on the way to that one, which is wanted too.
    pub second_output: Option<View<V>>,
}

impl<V: Copy> Node<V> {
    /// One with the first few `inputs`.
    pub fn new(op: Op, inputs: &[Option<View<V>>], output: View<V>) -> Self {
        let inputs = std::array::from_fn(|slot| inputs.get(slot).copied().flatten());
        Self { op, inputs, output, second_output: None }
    }

    /// Its inputs, and then its outputs.
    pub fn views(&self) -> impl Iterator<Item = &View<V>> {
        self.inputs.iter().flatten().chain(self.outputs())
    }

    /// The same node, with what `rename` gives for the value of each view.
    pub fn try_map<W: Copy>(
        &self,
        mut rename: impl FnMut(&View<V>) -> Result<W>,
    ) -> Result<Node<W>> {
        let mut renamed = |view: View<V>| Ok::<_, Error>(view.of_value(rename(&view)?));
        let mut node = Node::new(self.op, &[], renamed(self.output)?);
        for (new, old) in node.inputs.iter_mut().zip(self.inputs) {
            *new = old.map(&mut renamed).transpose()?;
        }
        Ok(Node { second_output: self.second_output.map(renamed).transpose()?, ..node })
    }

    pub(super) fn views_mut(&mut self) -> impl Iterator<Item = &mut View<V>> {
        self.inputs.iter_mut().flatten().chain([&mut self.output]).chain(&mut self.second_output)
    }

    pub(super) fn outputs(&self) -> impl Iterator<Item = &View<V>> {
        [&self.output].into_iter().chain(&self.second_output)
    }
}

/// What turns views into the handles that ops take.
pub(super) trait Memory {
    fn tensor(&self, view: &View) -> Result<Tensor>;
    /// If its value is a weight.
    fn weight(&self, view: &View) -> Option<Result<Weight>>;
}

impl Node {
    pub(super) fn run(&self, device: &Device, memory: &impl Memory) -> Result<()> {
        let missing = || Error::Invalid(format!("{:?} lacks an operand", self.op));
        let tensor = |view: Option<View>| view.map(|view| memory.tensor(&view)).transpose();
        let optional = |slot: usize| tensor(self.inputs[slot]);
        let input = |slot| optional(slot)?.ok_or_else(missing);
        let weight = || self.inputs[0].and_then(|view| memory.weight(&view)).transpose();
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
            Op::GetRows => match (weight()?, optional(slot::ROWS_ADDEND)?) {
                (Some(table), None) => device.get_weight_rows(&table, &input(1)?, y),
                (None, None) => device.get_rows(&input(0)?, &input(1)?, y),
                (_, Some(x)) => device.add_positions(&x, &input(0)?, &input(1)?, y),
            },
            Op::SetRows => device.set_rows(&input(0)?, &input(1)?, y),
            Op::Norm { centres, epsilon } => {
                let (gain, bias) = (optional(slot::NORM_GAIN)?, optional(slot::NORM_BIAS)?);
                let norm = Norm { centres, epsilon, gain, bias };
                let Some(addend) = optional(slot::NORM_ADDEND)? else {
                    return device.norm(&input(0)?, &norm, y);
                };
                let mut sum = tensor(self.second_output)?.ok_or_else(missing)?;
                device.add_norm(&input(0)?, &addend, &norm, &mut sum, y)
            }
            Op::Softmax { scale, max_bias } => {
                let options = Softmax::default().scale(scale).alibi(max_bias);
                let options = optional(1)?.iter().fold(options, Softmax::mask);
                device.softmax(&input(0)?, &optional(2)?.iter().fold(options, Softmax::sinks), y)
            }
            Op::Rope(RopeSettings { rotation, channels, offset }) => {
                let (x, rope) = (input(0)?, Rope { rotation, channels, factors: optional(2)? });
                let [still, turned] = [0..offset, offset..x.shape()[3]];
                device.copy(&x.narrow(3, still.clone())?, &mut y.narrow(3, still)?)?;
                let (x, mut y) = (x.narrow(3, turned.clone())?, y.narrow(3, turned)?);
                device.rope(&x, &input(1)?, &rope, &mut y)
            }
            Op::Attention { scale, max_bias, soft_cap } => {
                let options = AttentionOptions::default().alibi(max_bias).soft_cap(soft_cap);
                let options = scale.into_iter().fold(options, AttentionOptions::scale);
                let options = optional(3)?.iter().fold(options, AttentionOptions::mask);
                let options = optional(4)?.iter().fold(options, AttentionOptions::sinks);
                let options = optional(5)?.iter().fold(options, AttentionOptions::rows);
                let options =
                    optional(slot::POSITIONS)?.iter().fold(options, AttentionOptions::positions);
                device.attention_with(&input(0)?, &input(1)?, &input(2)?, y, &options)
            }
            Op::Matmul(activation) => {
                let w = weight()?.map_or_else(|| Weight::raw(input(0)?), Ok)?;
                let bias = optional(slot::BIAS)?.map(|bias| bias.reshape(&y.shape()[3..]));
                let options = MatmulOptions::default();
                let options = bias.transpose()?.iter().fold(options, MatmulOptions::bias);
                let options = activation.into_iter().fold(options, MatmulOptions::activation);
                let options = optional(slot::GATE)?.iter().fold(options, MatmulOptions::gate);
                let options =
                    optional(slot::RESIDUAL)?.iter().fold(options, MatmulOptions::residual);
                device.matmul_with(&input(1)?, &w, y, &options)
            }
        }
    }
}
