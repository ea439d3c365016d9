//! Adding nodes by their ops' names. Each that has no destination gives a new movable value of F32s.

use super::node::slot;
use super::{Node, Op, OpGraph, RopeSettings, View};
use crate::{Activation, DType, Norm, Rope, Tensor, Weight};

impl OpGraph {
    /// `x + other`, where `other` repeats as in [`Device::add`](crate::Device::add).
    pub fn add(&mut self, x: View, other: View) -> View {
        self.compute(Op::Add, &[Some(x), Some(other)], x.shape)
    }

    /// `x += other`.
    pub fn add_to(&mut self, x: View, other: View) {
        self.push(Node::new(Op::Add, &[Some(x), Some(other)], x));
    }

    /// `x · other`.
    pub fn mul(&mut self, x: View, other: View) -> View {
        self.compute(Op::Mul, &[Some(x), Some(other)], x.shape)
    }

    /// `activation(x)`.
    pub fn activate(&mut self, activation: Activation, x: View) -> View {
        self.compute(Op::Activate(activation), &[Some(x)], x.shape)
    }

    /// `y = x`.
    pub fn copy(&mut self, x: View, y: View) {
        self.push(Node::new(Op::Copy, &[Some(x)], y));
    }

    /// Each row of `x`, normalized.
    pub fn norm(&mut self, x: View, norm: &Norm) -> View {
        let (op, gain, bias) = (
            Op::Norm { centres: norm.centres, epsilon: norm.epsilon },
            self.pin_any(&norm.gain),
            self.pin_any(&norm.bias),
        );
        self.compute(op, &[Some(x), None, gain, bias], x.shape)
    }

    /// `x · wᵀ`.
    pub fn matmul(&mut self, x: View, w: &Weight) -> View {
        let ([outer, inner, tokens, _], matrix) = (x.shape, self.weight(w));
        self.compute(Op::Matmul(None), &[Some(matrix), Some(x)], [outer, inner, tokens, w.rows()])
    }

    /// The rows of `table` that `indices` name. It may be a [weight](Self::weight).
    pub fn get_rows(&mut self, table: View, indices: View) -> View {
        let [_, outer, inner, count] = indices.shape;
        let shape = [outer, inner, count, table.shape[3]];
        self.compute(Op::GetRows, &[Some(table), Some(indices)], shape)
    }

    /// Writes the rows of `x` to those of `table` that `indices` name.
    pub fn set_rows(&mut self, x: View, indices: View, table: View) {
        self.push(Node::new(Op::SetRows, &[Some(x), Some(indices)], table));
    }

    /// Turns each head of each of `parts` in place, by its token's position.
    pub fn rope(&mut self, parts: &[View], positions: View, rope: &Rope) {
        let (op, factors) = (Op::Rope(RopeSettings::new(rope, 0)), self.pin_any(&rope.factors));
        for &x in parts {
            self.push(Node::new(op, &[Some(x), Some(positions), factors], x));
        }
    }

    /// [`Device::attention`](crate::Device::attention), in which each token sees the keys up to its position.
    pub fn attention(&mut self, [q, k, v]: [View; 3], positions: View) -> View {
        let [batches, heads, tokens, _] = q.shape;
        let mut inputs = [Some(q), Some(k), Some(v), None, None, None, None];
        inputs[slot::POSITIONS] = Some(positions);
        let op = Op::Attention { scale: None, max_bias: 0.0, soft_cap: 0.0 };
        self.compute(op, &inputs, [batches, tokens, heads, v.shape[3]])
    }

    fn compute(&mut self, op: Op, inputs: &[Option<View>], shape: [usize; 4]) -> View {
        let output = self.movable(DType::F32, shape);
        self.push(Node::new(op, inputs, output));
        output
    }

    fn pin_any(&mut self, tensor: &Option<Tensor>) -> Option<View> {
        tensor.as_ref().map(|tensor| self.pin(tensor))
    }
}
