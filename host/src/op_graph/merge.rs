//! Joining nodes that do the same thing side by side, so that one launch serves them all.
//!
//! The weights of Q, K and V lie one behind the other, so together they are one matrix. Its outputs must be
//! neighbours too, and so they are [interleaved](super::interleave). That in turn makes Q and K one input of RoPE.
//!
//! The merged node takes the place of the first.

use std::mem;

use super::interleave::Changes;
use super::mentions::Mentions;
use super::node::slot::{BIAS, GATE, RESIDUAL};
use super::{Op, OpGraph, Storage, View};

/// How far ahead a node looks for its neighbours.
const REACH: usize = 6;

/// How two nodes of one op are laid side by side.
struct Sides {
    /// The inputs that continue each other, and in which dimension. All others must be the same.
    inputs: &'static [(usize, usize)],
    /// The dimension in which the outputs do.
    output: usize,
}

fn sides(op: Op) -> Option<Sides> {
    match op {
        // More rows of weights give more columns.
        Op::Matmul(_) => {
            Some(Sides { inputs: &[(0, 2), (BIAS, 3), (GATE, 3), (RESIDUAL, 3)], output: 3 })
        }
        // More heads.
        Op::Rope(_) | Op::UnitNorm { .. } => Some(Sides { inputs: &[(0, 2)], output: 2 }),
        Op::SetRows => Some(Sides { inputs: &[(0, 1)], output: 1 }),
        _ => None,
    }
}

impl OpGraph {
    pub(super) fn merge(&mut self) {
        let (mut mentions, mut done) = (Mentions::count(&self.nodes), Vec::new());
        for first in 0..self.nodes.len() {
            let mut later = first + 1..self.nodes.len().min(first + 1 + REACH);
            match later
                .find_map(|second| Some((second, self.side_by_side(first, second, &mentions)?)))
            {
                None => done.push(self.nodes[first]),
                Some((second, changes)) => {
                    for (index, node) in changes {
                        mentions.remove(&mem::replace(&mut self.nodes[index], node));
                        mentions.add(&node);
                    }
                    // The second node drops out behind, and the merged one is the next to look for a neighbour.
                    mentions.remove(&self.nodes[second]);
                    self.nodes[first..=second].rotate_right(1);
                }
            }
        }
        self.nodes = done;
    }

    /// What has to change for the node at `first` to do the work of that at `second` too.
    fn side_by_side(
        &mut self,
        first: usize,
        second: usize,
        mentions: &Mentions,
    ) -> Option<Changes> {
        let op = self.nodes[first].op;
        let sides = sides(op).filter(|_| self.nodes[second].op == op)?;
        let [ours, theirs] = [first, second].map(|index| self.nodes[index]);
        let mut merged = ours;
        for (slot, input) in merged.inputs.iter_mut().enumerate() {
            let dimension = sides.inputs.iter().find(|side| side.0 == slot).map(|side| side.1);
            *input = match (dimension, *input, theirs.inputs[slot]) {
                (Some(dimension), Some(a), Some(b)) => {
                    // An input that repeats to fill its output would repeat differently.
                    let extents = [ours, theirs].map(|node| node.output.shape[sides.output]);
                    ([a.shape[dimension], b.shape[dimension]] == extents).then_some(())?;
                    Some(self.splice(a, b, dimension)?)
                }
                (_, a, b) if a == b => a,
                _ => return None,
            };
        }

        let mut changes;
        (merged.output, changes) = match self.splice(ours.output, theirs.output, sides.output) {
            Some(both) => (both, Changes::new()),
            None => self.interleave([first, second], sides.output, mentions)?,
        };
        let changed = |index: usize| {
            let change = changes.iter().find(|change| change.0 == index);
            change.map_or(&self.nodes[index], |change| &change.1)
        };
        if (first..second).any(|index| self.conflict(changed(index), changed(second))) {
            return None;
        }
        changes.retain(|&(index, _)| index != first && index != second);
        changes.push((first, merged));
        changes.iter().all(|(_, node)| self.accepts(node)).then_some(changes)
    }

    /// The two as one, if `b` continues `a` in `dimension`.
    fn splice(&mut self, a: View, b: View, dimension: usize) -> Option<View> {
        if let [Storage::Weight(a), Storage::Weight(b)] = [self.storage(&a), self.storage(&b)] {
            return a.followed_by(b).map(|both| self.weight(&both));
        }
        let mut both = a;
        both.shape[dimension] += b.shape[dimension];
        // With a single step along the dimension, only the other view says how long a step is.
        if a.shape[dimension] == 1 {
            both.strides[dimension] = b.address.checked_sub(a.address)?;
        }
        let rest = both.narrow(dimension, a.shape[dimension]..both.shape[dimension]);
        let is_rest =
            (b.value, b.dtype, b.address, b.shape) == (a.value, a.dtype, rest.address, rest.shape);
        let is_whole_blocks = dimension < 3 || !a.dtype.is_quantized();
        (is_rest && b.steps_like(&rest) && is_whole_blocks).then_some(both)
    }
}
