//! What the recurrent layers take in.

use super::{Absorption, Rule};
use crate::op_graph::node::slot::{DECAYS, PACES, STATE_SLOTS, STATES, STRENGTHS};
use crate::op_graph::{Node, Op, OpGraph, View};
use crate::{DType, Function};

/// In the order in which they are tried.
pub const INTO_RECURRENT: &[Rule] = &[joined_inputs, gates, gathered_states, saved_states];

/// ggml lays each channel's state and tokens end to end, which transposes them, and copies the last few out as the new state. A
/// convolution can read both parts where they are, and write that state itself.
fn joined_inputs(graph: &OpGraph, index: usize) -> Option<Absorption> {
    let mut convolution = graph.nodes[index];
    let (Op::Convolve(_), [Some(x), _, Some(state), ..]) = (convolution.op, convolution.inputs)
    else {
        return None;
    };
    let source = graph.writer(&x, index)?;
    let Node { op: Op::Concat(3), inputs: [Some(before), Some(after), ..], output: line, .. } =
        graph.nodes[source]
    else {
        return None;
    };
    let (kept, length) = (before.shape[3], line.shape[3]);
    (state.is_same(&line.narrow(3, 0..kept))
        && x.is_same(&line.narrow(3, kept..length).transpose(2, 3)))
    .then_some(())?;
    [convolution.inputs[0], convolution.inputs[2]] = [Some(after.transpose(2, 3)), Some(before)];

    let mut absorbed = graph.readers(source)?;
    (absorbed.pop() == Some(index) && absorbed.len() <= 1 && convolution.second_output.is_none())
        .then_some(())?;
    if let Some(&copy) = absorbed.first() {
        let Node { op: Op::Copy, inputs: [Some(last), ..], output: cells, .. } = graph.nodes[copy]
        else {
            return None;
        };
        let ([_, sequences, channels, _], [_, _, row_bytes, value_bytes]) =
            (state.shape, cells.strides);
        (last.is_same(&line.narrow(3, length - kept..length))
            && cells.shape == [1, 1, sequences, channels * kept])
        .then_some(())?;
        convolution.second_output = Some(View {
            shape: state.shape,
            strides: [0, row_bytes, kept * value_bytes, value_bytes],
            ..cells
        });
    }
    absorbed.push(source);
    Some(Absorption { absorbed, changes: vec![(index, convolution)] })
}

/// A delta net's decays are a rate for each head times a softplus, and its strengths are sigmoids.
fn gates(graph: &OpGraph, index: usize) -> Option<Absorption> {
    let mut scan = Some(graph.nodes[index])
        .filter(|node| node.op == Op::DeltaNet && node.inputs[PACES].is_none())?;
    let product = graph.only_source(index, DECAYS)?;
    let absorbed = [product, graph.only_source(product, 0)?, graph.only_source(index, STRENGTHS)?];
    let [product, softplus, sigmoid] = absorbed.map(|index| graph.nodes[index]);
    let a_row_for_each_head = |view: View| view.transpose(0, 1).transpose(1, 2).transpose(2, 3);
    let rates = product.inputs[1].filter(|rates| rates.fits_rank(1))?;

    let ops_fit = [product.op, softplus.op, sigmoid.op]
        == [Op::Mul, Op::Apply(Function::Softplus), Op::Apply(Function::Sigmoid)];
    let are_chained = product.inputs[0] == Some(softplus.output)
        && softplus.output.dtype == DType::F32
        && product.output.shape[0] == 1
        && a_row_for_each_head(product.output).is_same(&scan.inputs[DECAYS]?)
        && sigmoid.output.is_same(&scan.inputs[STRENGTHS]?);
    scan.inputs[DECAYS] = Some(a_row_for_each_head(rates));
    scan.inputs[STRENGTHS] = sigmoid.inputs[0];
    scan.inputs[PACES] = softplus.inputs[0].map(a_row_for_each_head);
    (ops_fit && are_chained)
        .then(|| Absorption { absorbed: absorbed.into(), changes: vec![(index, scan)] })
}

/// A scan can look its states up in the cache itself.
fn gathered_states(graph: &OpGraph, index: usize) -> Option<Absorption> {
    let mut scan = Some(graph.nodes[index])
        .filter(|node| is_scan(node) && node.inputs[STATE_SLOTS].is_none())?;
    let (states, source) = (scan.inputs[STATES]?, graph.only_source(index, STATES)?);
    let Node { op: Op::GetRows, inputs: [Some(cache), slots, None, ..], output: gathered, .. } =
        graph.nodes[source]
    else {
        return None;
    };
    let [sequences, heads, rows, columns] = states.shape;
    let has_a_state_in_each_row =
        gathered.shape == [1, 1, sequences, heads * rows * columns] && gathered.is_packed();
    let is_whole =
        gathered.reshape(states.shape).is_same(&states) && cache.fits_rank(2) && cache.is_packed();
    [scan.inputs[STATES], scan.inputs[STATE_SLOTS]] =
        [Some(cache.reshape([cache.shape[2], heads, rows, columns])), slots];
    (has_a_state_in_each_row && is_whole)
        .then(|| Absorption { absorbed: vec![source], changes: vec![(index, scan)] })
}

/// And it can write the new ones there.
fn saved_states(graph: &OpGraph, index: usize) -> Option<Absorption> {
    let Node { op: Op::Copy, inputs: [Some(copied), ..], output: cells, .. } = graph.nodes[index]
    else {
        return None;
    };
    let source = graph.writer(&copied, index)?;
    let mut scan = Some(graph.nodes[source]).filter(is_scan)?;
    let states @ View { shape: [snapshots, sequences, heads, length], .. } = scan.second_output?;
    let [_, snapshot_bytes, sequence_bytes, value_bytes] = cells.strides;
    let strides = [snapshot_bytes, sequence_bytes, length * value_bytes, value_bytes];
    scan.second_output = Some(View { shape: states.shape, strides, ..cells });

    let is_all = copied.is_packed()
        && states.is_packed()
        && copied.bytes() == states.bytes()
        && copied.dtype == states.dtype;
    let fits = cells.shape == [1, snapshots, sequences, heads * length]
        && graph.readers_of(&states, source)? == [index];
    (is_all && fits).then(|| Absorption { absorbed: vec![source], changes: vec![(index, scan)] })
}

fn is_scan(node: &Node) -> bool {
    matches!(node.op, Op::DeltaNet | Op::SelectiveScan)
}
