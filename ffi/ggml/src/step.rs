//! ggml's nodes as plain data, which two graphs can be compared by, and their way into the library's graph.

use std::collections::HashMap;

use qgemm::Result;
use qgemm::op_graph::{self, Node, Op, OpGraph};

use crate::memory::Memory;

/// Where a ggml tensor's values lie. Unlike ggml's, its shape lists the slowest dimension first.
pub type View = op_graph::View<Origin>;

/// One of ggml's nodes.
pub type Step = Node<Origin, 7>;

/// Whose memory a view is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    /// It is all of a matrix that may be kept repacked.
    Weight,
    /// That of the node with this number, which nothing outside the graph reads.
    Private(usize),
    Other,
}

/// Its first input, if that is read as a [`qgemm::Weight`], which may be repacked.
pub fn weight_of(step: &Step) -> Option<View> {
    step.inputs[0].filter(|view| match (step.op, view.value) {
        (Op::Matmul(_) | Op::Experts(_), Origin::Weight | Origin::Other) => true,
        (Op::GetRows, Origin::Weight) => view.fits_rank(2),
        _ => false,
    })
}

/// The graph that does `steps`, in a `memory` that has been [settled](Memory::settle) for them.
pub fn translate(steps: &[Step], memory: &Memory) -> Result<OpGraph> {
    let (mut graph, mut values) = (OpGraph::default(), HashMap::new());
    for step in steps {
        let weight = weight_of(step).map(|view| memory.weight(&view)).transpose()?;
        let mut rest = *step;
        rest.inputs[0].take_if(|_| weight.is_some());

        let mut node = rest.try_map(|view| {
            let (start, buffer) = memory.buffer(view)?;
            let value = values.entry((start, view.value)).or_insert_with(|| match view.value {
                Origin::Private(_) => graph.temporary(&buffer),
                _ => graph.pin(&buffer).value,
            });
            Ok(*value)
        })?;
        node.inputs[0] = weight.map(|weight| graph.weight(&weight)).or(node.inputs[0]);
        graph.push(node);
    }
    Ok(graph)
}
