//! What a node computes.

use super::{Value, View};
use crate::reference::experts::RoutingSettings;
use crate::reference::rowwise::Rotation;
use crate::{Activation, Error, Function, Operator, Order, Reduction, Result, Rope, Tensor};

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
    Apply(Function),
    /// x, other.
    Combine(Operator),
    /// It has none.
    Fill {
        /// The first value of each row.
        start: f32,
        /// What each further one adds.
        step: f32,
    },
    /// x.
    Copy,
    /// x.
    Repeat,
    /// x, and what follows it along this dimension.
    Concat(usize),
    /// x, which has this many zeros before it.
    Pad([usize; 4]),
    /// x.
    Reduce(Reduction),
    /// x.
    L2Norm {
        /// The least that a row is divided by.
        epsilon: f32,
    },
    /// x, whose rows are divided by `√(Σx² + epsilon)`. ggml lists that as an RMSNorm and a scaling.
    UnitNorm {
        /// What is added under the root.
        epsilon: f32,
    },
    /// x.
    CumulativeSum,
    /// x.
    Argsort(Order),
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
        /// As in [`Softmax::scale`](crate::Softmax::scale).
        scale: f32,
        /// As in [`Softmax::alibi`](crate::Softmax::alibi).
        max_bias: f32,
    },
    /// x, positions, (frequency factors).
    Rope(RopeSettings),
    /// q, k, v, (mask), (sinks), (for each batch, the rows of k and v that it has), (positions). A pass may add the
    /// operands of the ops that it has taken in.
    Attention {
        /// As in [`AttentionOptions::scale`](crate::AttentionOptions::scale).
        scale: Option<f32>,
        /// As in [`AttentionOptions::alibi`](crate::AttentionOptions::alibi).
        max_bias: f32,
        /// As in [`AttentionOptions::soft_cap`](crate::AttentionOptions::soft_cap).
        soft_cap: f32,
    },
    /// w, x, (bias), (gate), (residual), as in [`MatmulOptions`](crate::MatmulOptions). A pass may add the gain of a norm of x, and a second
    /// matrix whose product is the gate.
    Matmul(Option<Activation>),
    /// w, x, ids, (bias), as in [`ExpertOptions`](crate::ExpertOptions). A pass may add the second stack of experts.
    Experts(Option<Activation>),
    /// x, biases, ids.
    AddExpertBiases,
    /// logits, (bias). The weights are its output, and the ids its second.
    Route(RoutingSettings),
    /// x, weights, (addend).
    WeightedSum,
    /// x, weights, state. Any second output is the new state.
    Convolve(Option<Activation>),
    /// The fields of a [`Recurrence`](crate::Recurrence), in order. The new states are its second output. A pass may add the
    /// operand of the ops that it has taken in.
    DeltaNet,
    /// The same.
    SelectiveScan,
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
    pub const EXPERT_IDS: usize = 2;
    pub const EXPERT_BIAS: usize = 3;
    pub const SUM_ADDEND: usize = 2;
    pub const DECAYS: usize = 3;
    pub const STRENGTHS: usize = 4;
    pub const STATES: usize = 5;
    pub const STATE_SLOTS: usize = 6;
    pub const PACES: usize = 7;
    pub const UP: usize = 5;
    pub const INPUT_GAIN: usize = 6;
    /// Of an attention's new tokens: for the keys and then for the values.
    pub const NEW_ROWS: [usize; 2] = [7, 8];
    pub const NEW_INDICES: [usize; 2] = [9, 10];
    /// These are written too.
    pub const TABLES: [usize; 2] = [11, 12];
    /// For the queries and then for the keys.
    pub const HEAD_GAINS: [usize; 2] = [13, 14];
    pub const ROPE_POSITIONS: usize = 15;
    pub const ROPE_FACTORS: usize = 16;
    pub const COUNT: usize = 17;
}

/// A [`Rope`] without its tensor of frequency factors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RopeSettings {
    rotation: Rotation,
    channels: Option<usize>,
    pub(super) offset: usize,
}

impl RopeSettings {
    /// For heads whose first `offset` channels come before those that turn.
    pub fn new(rope: &Rope, offset: usize) -> Self {
        Self { rotation: rope.rotation, channels: rope.channels, offset }
    }

    pub(super) fn with_factors(self, factors: Option<Tensor>) -> Rope {
        Rope { rotation: self.rotation, channels: self.channels, factors }
    }
}

/// The numbers of the ops that a matmul or an attention has taken in from before it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Prologue {
    /// That of an RMSNorm.
    pub epsilon: Option<f32>,
    /// What follows that.
    pub rope: Option<RopeSettings>,
}

/// One op, with the places of what it reads and writes. A front end that keeps many may give them fewer `INPUTS`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Node<V = Value, const INPUTS: usize = { slot::COUNT }> {
    /// What it computes.
    pub op: Op,
    /// What it does first.
    pub prologue: Prologue,
    /// In the order that its op lists them.
    pub inputs: [Option<View<V>>; INPUTS],
    /// Its result.
    pub output: View<V>,
    /// A result on the way to that one, which is wanted too.
    pub second_output: Option<View<V>>,
}

impl<V: Copy, const INPUTS: usize> Node<V, INPUTS> {
    /// One with the first few `inputs`.
    pub fn new(op: Op, inputs: &[Option<View<V>>], output: View<V>) -> Self {
        let inputs = std::array::from_fn(|slot| inputs.get(slot).copied().flatten());
        Self { op, prologue: Prologue::default(), inputs, output, second_output: None }
    }

    /// Its inputs, and then its outputs.
    pub fn views(&self) -> impl Iterator<Item = &View<V>> {
        self.inputs.iter().flatten().chain([&self.output]).chain(&self.second_output)
    }

    /// The same node, with what `rename` gives for the value of each view.
    pub fn try_map<W: Copy>(
        &self,
        mut rename: impl FnMut(&View<V>) -> Result<W>,
    ) -> Result<Node<W>> {
        let mut renamed = |view: View<V>| Ok::<_, Error>(view.of_value(rename(&view)?));
        let mut node: Node<W> = Node::new(self.op, &[], renamed(self.output)?);
        for (new, old) in node.inputs.iter_mut().zip(self.inputs) {
            *new = old.map(&mut renamed).transpose()?;
        }
        let second_output = self.second_output.map(renamed).transpose()?;
        Ok(Node { second_output, prologue: self.prologue, ..node })
    }

    pub(super) fn views_mut(&mut self) -> impl Iterator<Item = &mut View<V>> {
        self.inputs.iter_mut().flatten().chain([&mut self.output]).chain(&mut self.second_output)
    }

    pub(super) fn outputs(&self) -> impl Iterator<Item = &View<V>> {
        let tables = slot::TABLES.into_iter().filter_map(|slot| self.inputs.get(slot)?.as_ref());
        [&self.output].into_iter().chain(&self.second_output).chain(tables)
    }
}
