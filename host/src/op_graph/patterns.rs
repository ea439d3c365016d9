//! The fusions. Each says what one node does the work of two, where the second takes the first one's result.
//!
//! A pattern knows only the algebra. Whether the library takes the shapes, and whether the memory allows it, is
//! for the [pass](super::fuse) to find out.

use super::node::slot::{
    BIAS, EXPERT_BIAS, EXPERT_IDS, GATE, NORM_ADDEND, NORM_BIAS, NORM_GAIN, RESIDUAL, ROWS_ADDEND,
    SUM_ADDEND,
};
use super::{Node, Op, View};
use crate::DType;

/// A node that takes the result of another as its first input.
pub struct Next {
    pub op: Op,
    /// Its second input, if it has one.
    pub other: Option<View>,
    /// All of it.
    pub node: Node,
}

/// The fused node, but for its output.
type Pattern = fn(Node, &Next) -> Option<Node>;

/// In the order in which they are tried.
pub const PATTERNS: &[Pattern] = &[
    residual,
    bias,
    activation,
    gate,
    norm_gain,
    norm_bias,
    norm_of_a_sum,
    unit_norm,
    added_rows,
    expert_bias,
    added_mixture,
    shared_expert,
    activated_convolution,
    destination,
];

// ANCHOR: residual
fn residual(first: Node, next: &Next) -> Option<Node> {
    let (Op::Matmul(_), Op::Add) = (first.op, next.op) else { return None };
    ending_with(residual_as_bias(first), RESIDUAL, next.other)
}
// ANCHOR_END: residual

fn bias(first: Node, next: &Next) -> Option<Node> {
    let (Op::Matmul(None), Op::Add) = (first.op, next.op) else { return None };
    ending_with(first, BIAS, Some(next.other.filter(|bias| bias.fits_rank(1))?))
}

fn activation(first: Node, next: &Next) -> Option<Node> {
    let (Op::Matmul(None), Op::Activate(activation)) = (first.op, next.op) else { return None };
    let activated = Node { op: Op::Matmul(Some(activation)), ..residual_as_bias(first) };
    ending_with(activated, GATE, next.other)
}

fn gate(first: Node, next: &Next) -> Option<Node> {
    let (Op::Matmul(_), Op::Mul) = (first.op, next.op) else { return None };
    ending_with(residual_as_bias(first), GATE, next.other)
}

fn norm_gain(first: Node, next: &Next) -> Option<Node> {
    let (Op::Norm { .. }, Op::Mul) = (first.op, next.op) else { return None };
    ending_with(first, NORM_GAIN, next.other)
}

fn norm_bias(first: Node, next: &Next) -> Option<Node> {
    let (Op::Norm { .. }, Op::Add) = (first.op, next.op) else { return None };
    ending_with(first, NORM_BIAS, next.other)
}

/// The sum is still written, since a residual stream has other readers.
fn norm_of_a_sum(first: Node, next: &Next) -> Option<Node> {
    let (Op::Add, Op::Norm { .. }, None) = (first.op, next.op, next.other) else { return None };
    let mut fused = Node { second_output: Some(first.output), ..next.node };
    [fused.inputs[0], fused.inputs[NORM_ADDEND]] = [first.inputs[0], first.inputs[1]];
    Some(fused)
}

/// A delta net's queries and keys.
fn unit_norm(first: Node, next: &Next) -> Option<Node> {
    let (Op::Norm { centres: false, epsilon }, Op::Scale { factor, shift: 0.0 }) =
        (first.op, next.op)
    else {
        return None;
    };
    let columns = first.output.shape[3] as f32;
    let is_bare = first.inputs[1..].iter().all(Option::is_none) && first.output.dtype == DType::F32;
    (is_bare && factor == columns.sqrt().recip())
        .then_some(Node { op: Op::UnitNorm { epsilon: epsilon * columns }, ..first })
}

fn added_rows(first: Node, next: &Next) -> Option<Node> {
    let (Op::GetRows, Op::Add) = (first.op, next.op) else { return None };
    ending_with(first, ROWS_ADDEND, next.other)
}

fn expert_bias(first: Node, next: &Next) -> Option<Node> {
    let (Op::Experts(None), Op::AddExpertBiases) = (first.op, next.op) else { return None };
    ending_with(first, EXPERT_BIAS, next.other)
        .filter(|_| first.inputs[EXPERT_IDS] == next.node.inputs[EXPERT_IDS])
}

fn added_mixture(first: Node, next: &Next) -> Option<Node> {
    let (Op::WeightedSum, Op::Add) = (first.op, next.op) else { return None };
    ending_with(first, SUM_ADDEND, next.other)
}

/// Its result has a weight for each token, which makes it a mixture of one.
fn shared_expert(first: Node, next: &Next) -> Option<Node> {
    let (Op::Mul, Op::Add, [Some(x), Some(weights), ..]) = (first.op, next.op, first.inputs) else {
        return None;
    };
    let is_exact = x.fits_rank(2) && first.output.dtype == DType::F32;
    let inputs = [Some(x.transpose(1, 2)), Some(weights), next.other];
    (is_exact && weights.shape == [1, 1, x.shape[2], 1])
        .then(|| Node::new(Op::WeightedSum, &inputs, first.output))
}

fn activated_convolution(first: Node, next: &Next) -> Option<Node> {
    let (Op::Convolve(None), Op::Activate(activation), None) = (first.op, next.op, next.other)
    else {
        return None;
    };
    Some(Node { op: Op::Convolve(Some(activation)), ..first })
}

/// A result goes straight to where it would be copied, if that rounds it no differently.
fn destination(first: Node, next: &Next) -> Option<Node> {
    let (from, to) = (first.output, next.node.output);
    let is_exact = [DType::F32, to.dtype].contains(&from.dtype);
    let writes_it_all = first.op != Op::SetRows;
    (next.op == Op::Copy && from.shape == to.shape && is_exact && writes_it_all).then_some(first)
}

/// Ops apply their optional inputs in order, so one can be added only after those that are there.
fn ending_with(mut node: Node, slot: usize, input: Option<View>) -> Option<Node> {
    let is_last = node.inputs[slot..].iter().all(Option::is_none);
    node.inputs[slot] = input;
    is_last.then_some(node)
}

/// For one token, a bias looks like a residual. It shows what it is when more follows it.
fn residual_as_bias(mut matmul: Node) -> Node {
    let is_bare = matmul.op == Op::Matmul(None) && matmul.inputs[BIAS..RESIDUAL] == [None; 2];
    if is_bare && matmul.output.fits_rank(1) {
        matmul.inputs.swap(BIAS, RESIDUAL);
    }
    matmul
}
