//! Joining nodes that do the same thing side by side, so that one launch serves them all.
//!
//! The weights of Q, K and V lie one behind the other, so together they are one matrix. Its outputs must be
//! neighbours too, and so they move into one wider value. That in turn makes Q and K one input of RoPE.
//!
//! ```text
//! before   Q: [token 0][token 1]   K: [token 0][token 1]
//! after    [Q of token 0|K of token 0][Q of token 1|K of token 1]
//! ```
//!
//! The merged node takes the place of the first.

use super::fuse::MOST_MOVED_BYTES;
use super::node::slot::{BIAS, GATE, RESIDUAL};
use super::{Node, Op, OpGraph, Storage, View};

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
        Op::Rope(_) => Some(Sides { inputs: &[(0, 2)], output: 2 }),
        Op::SetRows => Some(Sides { inputs: &[(0, 1)], output: 1 }),
        _ => None,
    }
}

impl OpGraph {
    pub(super) fn merge(&mut self) {
        let mut first = 0;
        while first < self.nodes.len() {
            let mut later = first + 1..self.nodes.len().min(first + 1 + REACH);
            if !later.any(|second| self.try_merge(first, second).is_some()) {
                first += 1;
            }
        }
    }

    /// Changes no node unless it succeeds.
    fn try_merge(&mut self, first: usize, second: usize) -> Option<()> {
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

        let mut changed = Vec::new();
        merged.output = match self.splice(ours.output, theirs.output, sides.output) {
            Some(both) => both,
            None => self.interleave([first, second], sides.output, &mut changed)?,
        };
        let after_changes = |index: usize| {
            let change = changed.iter().find(|(changed, _)| *changed == index);
            change.map_or(&self.nodes[index], |(_, node)| node)
        };
        let must_wait = |index| self.conflict(after_changes(index), after_changes(second));
        let readers = changed.iter().filter(|(index, _)| *index != first && *index != second);
        let is_refused = |node| !self.accepts(node);
        if (first..second).any(must_wait)
            || is_refused(&merged)
            || readers.map(|(_, node)| node).any(is_refused)
        {
            return None;
        }
        changed.into_iter().for_each(|(index, node)| self.nodes[index] = node);
        self.nodes[first] = merged;
        self.nodes.remove(second);
        Some(())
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

    /// A new value in which the outputs of two nodes continue each other in `dimension`. Each node with a
    /// view of either is added to `changed`, as it would then be.
    fn interleave(
        &mut self,
        writers: [usize; 2],
        dimension: usize,
        changed: &mut Vec<(usize, Node)>,
    ) -> Option<View> {
        let [a, b] = writers.map(|index| self.nodes[index].output);
        let mut shape = a.shape;
        shape[dimension] = b.shape[dimension];
        let are_alike = (a.dtype, shape) == (b.dtype, b.shape) && a.value != b.value;
        let can_move = |view: &View| self.is_private(view) && view.is_packed() && !view.is_empty();
        let is_small = a.bytes().len() + b.bytes().len() <= MOST_MOVED_BYTES;
        (are_alike && can_move(&a) && can_move(&b) && is_small).then_some(())?;

        shape[dimension] += a.shape[dimension];
        let both = self.movable(a.dtype, shape);
        let [a_line, b_line] = [a, b].map(|view| line_bytes(&view, dimension));
        let moves = [(a, a_line, 0), (b, b_line, a_line)].map(|(whole, line, start)| Move {
            whole,
            line,
            to: View { address: start, ..both },
            pitch: a_line + b_line,
        });
        for (index, node) in self.nodes.iter().enumerate() {
            for (part, writer) in moves.iter().zip(writers) {
                // A value that is there before its writer runs has contents of its own.
                let reads = |input: &View| input.value == part.whole.value;
                let is_too_early = index < writer && node.views().any(reads)
                    || index == writer && node.inputs.iter().flatten().any(reads);
                (!is_too_early).then_some(())?;
            }
            if node.views().any(|view| view.value == a.value || view.value == b.value) {
                let mut node = *node;
                for view in node.views_mut() {
                    if let Some(part) = moves.iter().find(|part| part.whole.value == view.value) {
                        *view = part.apply(*view)?;
                    }
                }
                changed.push((index, node));
            }
        }
        Some(both)
    }
}

/// The bytes of a packed view from `dimension` on.
fn line_bytes(view: &View, dimension: usize) -> usize {
    view.bytes().len() / view.shape[..dimension].iter().product::<usize>()
}

/// How a packed value, taken as lines of bytes, moves to where its lines are further apart.
struct Move {
    whole: View,
    line: usize,
    /// Where its first line goes.
    to: View,
    pitch: usize,
}

impl Move {
    /// Where a view of the value ends up. One that runs on from a line into the next has no such place.
    fn apply(&self, view: View) -> Option<View> {
        let Self { whole, line, to, pitch } = *self;
        let offset = view.address.checked_sub(whole.address)?;
        let (mut moved, mut within_a_line) = (view.of_value(to.value), view);
        moved.address = to.address + offset / line * pitch + offset % line;
        for d in (0..4).filter(|&d| view.strides[d].is_multiple_of(line)) {
            moved.strides[d] = view.strides[d] / line * pitch;
            within_a_line.strides[d] = 0;
        }
        let fits = offset % line + within_a_line.bytes().len() <= line;
        (fits && view.bytes().end <= whole.bytes().end).then_some(moved)
    }
}
