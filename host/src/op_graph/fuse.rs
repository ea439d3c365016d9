//! Joining a node with the one that takes its result, which then needn't go to memory.
//!
//! The fused node takes the place of the second. So the first one's reads happen later than they did, and
//! at the same time as the second one's write.

use std::mem;

use super::mentions::Mentions;
use super::patterns::{Next, PATTERNS};
use super::{MOST_MOVED_BYTES, Node, Op, OpGraph, Storage};

/// How far back a node looks for the one that feeds it.
const REACH: usize = 4;

impl OpGraph {
    pub(super) fn fuse(&mut self) {
        let mentions = Mentions::count(&self.nodes);
        for second in mem::take(&mut self.nodes) {
            let mut earlier = (self.nodes.len().saturating_sub(REACH)..self.nodes.len()).rev();
            let fused =
                earlier.find_map(|first| Some((first, self.join(first, second, &mentions)?)));
            if let Some((first, _)) = fused {
                self.nodes.remove(first);
            }
            self.push(fused.map_or(second, |(_, fused)| fused));
        }
    }

    /// One node for that at `index` and the `second`, which comes after all those so far.
    fn join(&mut self, index: usize, second: Node, mentions: &Mentions) -> Option<Node> {
        let first = self.nodes[index];
        let next = as_next_of(&first, second)?;
        let can_wait = !self.nodes[index + 1..].iter().any(|node| self.conflict(&first, node));
        // Once as an output, and once as an input.
        let has_one_reader = self.is_private(&first.output) && mentions.of(&first.output) == 2;

        let candidates = PATTERNS.iter().filter_map(|pattern| pattern(first, &next));
        let candidates: Vec<_> = candidates
            .map(|fused| Node { output: next.node.output, ..fused })
            .filter(|fused| {
                can_wait && (has_one_reader || fused.second_output == Some(first.output))
            })
            .collect();
        let as_it_lies = candidates.iter().find(|fused| self.accepts(fused));
        as_it_lies.or_else(|| candidates.iter().find(|fused| self.accepts_if_moved(fused))).copied()
    }

    /// An allocator may have given a result the memory of what the first node read. If the node is accepted
    /// with its output elsewhere, this moves it.
    fn accepts_if_moved(&mut self, node: &Node) -> bool {
        let is_temporary = matches!(self.storage(&node.output), Storage::Temporary(_));
        if !is_temporary || node.output.bytes().len() > MOST_MOVED_BYTES {
            return false;
        }
        let value = node.output.value.0;
        let before = mem::replace(&mut self.values[value], Storage::Movable);
        let is_accepted = self.accepts(node);
        if !is_accepted {
            self.values[value] = before;
        }
        is_accepted
    }
}

/// An op that takes each value by itself, with another `shape` for all its operands. A matmul's result is often read as heads.
fn reshaped(mut node: Node, shape: [usize; 4]) -> Option<Node> {
    let own = node.output.shape;
    let can_be = matches!(node.op, Op::Add | Op::Mul | Op::Activate(_))
        && own.iter().product::<usize>() == shape.iter().product::<usize>()
        && node.views().all(|view| view.shape == own && view.is_packed());
    if !can_be || own == shape {
        return None;
    }
    node.views_mut().for_each(|view| *view = view.reshape(shape));
    Some(node)
}

/// `second` with the result of `first` as its first input, if it can be written that way.
fn as_next_of(first: &Node, mut second: Node) -> Option<Next> {
    let result = Some(first.output);
    if matches!(first.op, Op::Matmul(_)) {
        second = reshaped(second, first.output.shape).unwrap_or(second);
    }
    if matches!(second.op, Op::Add | Op::Mul) && second.inputs[1] == result {
        second.inputs.swap(0, 1);
    }
    (second.inputs[0] == result).then_some(Next {
        op: second.op,
        other: second.inputs[1],
        node: second,
    })
}
