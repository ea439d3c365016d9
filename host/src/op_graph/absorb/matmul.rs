//! What a matmul of few tokens takes in: the other half of a gated feed-forward, and the norm of its tokens.

use super::{Absorption, REACH, Rule};
use crate::op_graph::node::slot::{
    BIAS, GATE, INPUT_GAIN, NORM_ADDEND, NORM_BIAS, NORM_GAIN, RESIDUAL, UP,
};
use crate::op_graph::{Node, Op, OpGraph, Storage};
use crate::{DType, Weight};

/// In the order in which they are tried.
pub const INTO_MATMULS: &[Rule] = &[gate_and_up, super::experts::gate_and_up, norm_of_tokens];

/// `activation(x · gateᵀ) · (x · upᵀ)`, whichever of the two products came first.
fn gate_and_up(graph: &OpGraph, index: usize) -> Option<Absorption> {
    let second = graph.nodes[index];
    fusing_weight(graph, &second)?;
    let source = graph.only_source(index, GATE)?;
    let first = graph.nodes[source];
    let (gate, up) = match (first.op, second.op) {
        (Op::Matmul(Some(_)), Op::Matmul(None)) => (first, second),
        (Op::Matmul(None), Op::Matmul(Some(_))) => (second, first),
        _ => return None,
    };
    let is_all_of_it =
        second.inputs[GATE] == Some(first.output) && first.output.dtype == DType::F32;
    let are_simple = up.inputs[BIAS].is_none()
        && first.inputs[GATE..].iter().all(Option::is_none)
        && second.inputs[RESIDUAL..].iter().all(Option::is_none);
    let are_alike = fusing_weight(graph, &gate)?.is_like(fusing_weight(graph, &up)?);
    if !(is_all_of_it && are_simple && are_alike && first.inputs[1] == second.inputs[1]) {
        return None;
    }
    let mut both = Node { output: second.output, ..gate };
    [both.inputs[GATE], both.inputs[UP]] = [None, up.inputs[0]];
    Some(Absorption { absorbed: vec![source], changes: vec![(index, both)] })
}

/// An RMSNorm that only such matmuls read is done by each of them.
fn norm_of_tokens(graph: &OpGraph, index: usize) -> Option<Absorption> {
    let norm = graph.nodes[index];
    let Op::Norm { centres: false, epsilon } = norm.op else { return None };
    let is_simple = norm.inputs[NORM_ADDEND].is_none() && norm.inputs[NORM_BIAS].is_none();
    let gain = norm.inputs[NORM_GAIN].filter(|_| is_simple && norm.output.dtype == DType::F32)?;
    let with_the_norm = |reader: usize| {
        let mut matmul = graph.nodes[reader];
        let takes_it = matmul.inputs[1] == Some(norm.output) && matmul.inputs[INPUT_GAIN].is_none();
        let uses = matmul.views().filter(|view| graph.is_same_memory(view, &norm.output)).count();
        [matmul.inputs[1], matmul.inputs[INPUT_GAIN]] = [norm.inputs[0], Some(gain)];
        matmul.prologue.epsilon = Some(epsilon);
        fusing_weight(graph, &matmul)?;
        (takes_it && uses == 1 && reader <= index + REACH).then_some((reader, matmul))
    };
    let changes: Vec<_> =
        graph.readers(index)?.into_iter().map(with_the_norm).collect::<Option<_>>()?;
    (!changes.is_empty()).then(|| Absorption { absorbed: vec![index], changes })
}

/// The weight of a matmul whose kernel can take other work in.
fn fusing_weight<'a>(graph: &'a OpGraph, node: &Node) -> Option<&'a Weight> {
    let (Op::Matmul(_), [Some(w), Some(x), ..]) = (node.op, &node.inputs) else { return None };
    let Storage::Weight(weight) = graph.storage(w) else { return None };
    weight.device().can_fuse(x.dtype, x.shape[..3].iter().product(), weight).then_some(weight)
}
