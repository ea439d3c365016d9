//! What the recurrent layers take in.

use super::{Absorption, Rule};
use crate::op_graph::{Node, Op, OpGraph, View};

/// In the order in which they are tried.
pub const INTO_RECURRENT: &[Rule] = &[joined_inputs];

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
