//! The library's calls that do what a node says.

use super::node::slot;
use super::{Node, Op, View};
use crate::ops::attention::new_tokens::{NewRows, NewTokens};
use crate::{
    AttentionOptions, Convolution, Device, Error, ExpertOptions, MatmulOptions, Norm, Recurrence,
    Result, Routing, Softmax, Tensor, Weight,
};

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
        let weight =
            |slot: usize| self.inputs[slot].and_then(|view| memory.weight(&view)).transpose();
        let any_weight = || weight(0)?.map_or_else(|| Weight::raw(input(0)?), Ok);
        let second_output = || tensor(self.second_output)?.ok_or_else(missing);
        let y = &mut memory.tensor(&self.output)?;

        match self.op {
            Op::Add => device.add(&input(0)?, &input(1)?, y),
            Op::Mul => device.mul(&input(0)?, &input(1)?, y),
            Op::Scale { factor, shift } => device.scale(&input(0)?, factor, shift, y),
            Op::Activate(activation) => match optional(1)? {
                Some(up) => device.activate_gated(activation, &input(0)?, &up, y),
                None => device.activate(activation, &input(0)?, y),
            },
            Op::Apply(function) => device.apply(function, &input(0)?, y),
            Op::Combine(operator) => device.combine(operator, &input(0)?, &input(1)?, y),
            Op::Fill { start, step } => device.fill(start, step, y),
            Op::Copy => device.copy(&input(0)?, y),
            Op::Repeat => device.repeat(&input(0)?, y),
            Op::Concat(dimension) => device.concat(&input(0)?, &input(1)?, dimension, y),
            Op::Pad(before) => device.pad(&input(0)?, &before, y),
            Op::Reduce(reduction) => device.reduce(reduction, &input(0)?, y),
            Op::L2Norm { epsilon } => device.l2_norm(&input(0)?, epsilon, y),
            Op::UnitNorm { epsilon } => {
                device.norm(&input(0)?, &Norm { takes_mean: false, ..Norm::rms(epsilon) }, y)
            }
            Op::CumulativeSum => device.cumulative_sum(&input(0)?, y),
            Op::Argsort(order) => device.argsort(&input(0)?, order, y),
            Op::GetRows => match (weight(0)?, optional(slot::ROWS_ADDEND)?) {
                (Some(table), None) => device.get_weight_rows(&table, &input(1)?, y),
                (None, None) => device.get_rows(&input(0)?, &input(1)?, y),
                (_, Some(x)) => device.add_positions(&x, &input(0)?, &input(1)?, y),
            },
            Op::SetRows => match self.inputs {
                // No tensor has rows that overlap, as the windows of a convolution's earlier states do.
                [Some(x), Some(indices), ..] if x.has_overlapping_rows() => (0..x.shape[2])
                    .try_for_each(|row| {
                        let [x, index] =
                            [x.narrow(2, row..row + 1), indices.narrow(3, row..row + 1)];
                        device.set_rows(&memory.tensor(&x)?, &memory.tensor(&index)?, y)
                    }),
                _ => device.set_rows(&input(0)?, &input(1)?, y),
            },
            Op::Norm { centres, epsilon } => {
                let (gain, bias) = (optional(slot::NORM_GAIN)?, optional(slot::NORM_BIAS)?);
                let norm = Norm { centres, gain, bias, ..Norm::rms(epsilon) };
                let Some(addend) = optional(slot::NORM_ADDEND)? else {
                    return device.norm(&input(0)?, &norm, y);
                };
                device.add_norm(&input(0)?, &addend, &norm, &mut second_output()?, y)
            }
            Op::Softmax { scale, max_bias } => {
                let options = Softmax::default().scale(scale).alibi(max_bias);
                let options = optional(1)?.iter().fold(options, Softmax::mask);
                device.softmax(&input(0)?, &optional(2)?.iter().fold(options, Softmax::sinks), y)
            }
            Op::Rope(settings) => {
                let (x, rope, offset) =
                    (input(0)?, settings.with_factors(optional(2)?), settings.offset);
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
                let [q, k, v] = [input(0)?, input(1)?, input(2)?];
                if self.inputs[slot::NEW_ROWS[0]].is_none() {
                    return device.attention_with(&q, &k, &v, y, &options);
                }
                let part = |i: usize| -> Result<_> {
                    let [rows, indices, table] = [slot::NEW_ROWS, slot::NEW_INDICES, slot::TABLES]
                        .map(|slots| input(slots[i]));
                    Ok(NewRows { rows: rows?, indices: indices?, table: table? })
                };
                let mut new = NewTokens { parts: [part(0)?, part(1)?], norm: None, rope: None };
                if let Some(epsilon) = self.prologue.epsilon {
                    let [queries, keys] = slot::HEAD_GAINS.map(input);
                    new.norm = Some(([queries?, keys?], epsilon));
                }
                if let Some(settings) = self.prologue.rope {
                    let (positions, factors) =
                        (input(slot::ROPE_POSITIONS)?, optional(slot::ROPE_FACTORS)?);
                    new.rope = Some((settings.with_factors(None), positions, factors));
                }
                device.attention_after(&new, [&q, &k, &v, y], &options)
            }
            Op::Matmul(activation) => {
                let w = any_weight()?;
                let bias = optional(slot::BIAS)?.map(|bias| bias.reshape(&y.shape()[3..]));
                let options = MatmulOptions::default();
                let options = bias.transpose()?.iter().fold(options, MatmulOptions::bias);
                let options = activation.into_iter().fold(options, MatmulOptions::activation);
                let options = optional(slot::GATE)?.iter().fold(options, MatmulOptions::gate);
                let mut options =
                    optional(slot::RESIDUAL)?.iter().fold(options, MatmulOptions::residual);
                options.fused.norm = optional(slot::INPUT_GAIN)?.zip(self.prologue.epsilon);
                options.fused.up = weight(slot::UP)?;
                device.matmul_with(&input(1)?, &w, y, &options)
            }
            Op::Experts(activation) => {
                let options = optional(slot::EXPERT_BIAS)?
                    .iter()
                    .fold(ExpertOptions::default(), ExpertOptions::bias);
                let options = activation.into_iter().fold(options, ExpertOptions::activation);
                let options = weight(slot::UP)?.iter().fold(options, ExpertOptions::up);
                device.matmul_experts(
                    &input(1)?,
                    &any_weight()?,
                    &input(slot::EXPERT_IDS)?,
                    y,
                    &options,
                )
            }
            Op::AddExpertBiases => {
                device.add_expert_biases(&input(0)?, &input(1)?, &input(slot::EXPERT_IDS)?, y)
            }
            Op::Route(settings) => device.route(
                &input(0)?,
                &Routing { settings, bias: optional(1)? },
                &mut second_output()?,
                y,
            ),
            Op::WeightedSum => {
                device.weighted_sum(&input(0)?, &input(1)?, optional(slot::SUM_ADDEND)?.as_ref(), y)
            }
            Op::Convolve(activation) => {
                let convolution = activation
                    .into_iter()
                    .fold(Convolution::new(&input(1)?), Convolution::activation);
                device.convolve(
                    &input(0)?,
                    &convolution,
                    &input(2)?,
                    y,
                    tensor(self.second_output)?.as_mut(),
                )
            }
            Op::DeltaNet | Op::SelectiveScan => {
                let slots = optional(slot::STATE_SLOTS)?;
                let recurrence = Recurrence {
                    queries: &input(0)?,
                    keys: &input(1)?,
                    values: &input(2)?,
                    decays: &input(slot::DECAYS)?,
                    strengths: &input(slot::STRENGTHS)?,
                    states: &input(slot::STATES)?,
                    slots: slots.as_ref(),
                };
                let (paces, new_states) = (optional(slot::PACES)?, &mut second_output()?);
                match self.op {
                    Op::DeltaNet => {
                        device.paced_delta_net(recurrence, paces.as_ref(), y, new_states)
                    }
                    _ => device.selective_scan(recurrence, y, new_states),
                }
            }
        }
    }
}
