//! Having a node take in the work of some before it, which then needn't run.
//!
//! With few tokens, a small op costs what its launch costs. But unlike the fusions of two neighbours, these join a
//! node with several others, or one op with several readers. A rule says which nodes go and which change. This pass
//! finds out whether memory allows that, and whether the library takes the new nodes.

mod attention;
mod experts;
mod matmul;
mod recurrent;

use std::mem;

pub use attention::INTO_ATTENTION;
pub use experts::AROUND_EXPERTS;
pub use matmul::INTO_MATMULS;
pub use recurrent::INTO_RECURRENT;

use super::interleave::Changes;
use super::{Node, OpGraph, Storage, View};

/// How far apart the nodes of one rule may be.
const REACH: usize = 24;

/// What a rule has found.
pub struct Absorption {
    /// The nodes whose work is done by the others.
    absorbed: Vec<usize>,
    /// Those others, which all come later.
    changes: Changes,
}

/// It is tried on the node with each index.
type Rule = fn(&OpGraph, usize) -> Option<Absorption>;

impl OpGraph {
    pub(super) fn absorb(&mut self, rules: &[Rule]) {
        for rule in rules {
            let mut index = 0;
            while index < self.nodes.len() {
                let absorption = rule(self, index).filter(|absorption| self.allows(absorption));
                let Some(Absorption { mut absorbed, changes }) = absorption else {
                    index += 1;
                    continue;
                };
                changes.into_iter().for_each(|(index, node)| self.nodes[index] = node);
                absorbed.sort_unstable();
                absorbed.iter().rev().for_each(|&index| _ = self.nodes.remove(index));
                index = index + 1 - absorbed.iter().filter(|&&gone| gone <= index).count();
            }
        }
    }

    /// An allocator may have given the memory of an absorbed node's input to a later result. So the temporaries that the
    /// new nodes touch are moved, if that is what it takes.
    fn allows(&mut self, absorption: &Absorption) -> bool {
        if self.is_right(absorption) {
            return true;
        }
        let views = absorption.changes.iter().flat_map(|(_, node)| node.views());
        let mut moved = Vec::new();
        for value in views.map(|view| view.value.0) {
            if let Storage::Temporary(_) = self.values[value] {
                moved.push((value, mem::replace(&mut self.values[value], Storage::Movable)));
            }
        }
        let is_right = !moved.is_empty() && self.is_right(absorption);
        if !is_right {
            moved.into_iter().for_each(|(value, before)| self.values[value] = before);
        }
        is_right
    }

    fn is_right(&self, Absorption { absorbed, changes }: &Absorption) -> bool {
        let last = changes.iter().map(|change| change.0).max().unwrap_or(0);
        let can_wait = |&index: &usize| {
            let node = &self.nodes[index];
            // A result that is no longer written can't be in anything's way. One that is, such as a cache, can.
            let is_still_written = changes.iter().any(|(_, new)| self.is_written_by(node, new));
            let mut passed = (index + 1..last).filter(|later| !absorbed.contains(later));
            passed.all(|later| match is_still_written {
                true => !self.conflict(node, &self.nodes[later]),
                false => !node
                    .inputs
                    .iter()
                    .flatten()
                    .any(|input| self.writes(&self.nodes[later], input)),
            })
        };
        absorbed.iter().all(can_wait) && changes.iter().all(|(_, node)| self.accepts(node))
    }

    fn is_written_by(&self, old: &Node, new: &Node) -> bool {
        new.outputs()
            .any(|output| output.value == old.output.value && self.overlap(output, &old.output))
    }

    /// The last node before `reader` that writes any of `view`, if it is near.
    fn writer(&self, view: &View, reader: usize) -> Option<usize> {
        let is_writer =
            |node: &Node| node.outputs().any(|output| self.is_same_memory(output, view));
        (reader.saturating_sub(REACH)..reader).rev().find(|&index| is_writer(&self.nodes[index]))
    }

    /// The nodes after `writer` that touch any of its result; none if that may be read from outside.
    fn readers(&self, writer: usize) -> Option<Vec<usize>> {
        self.readers_of(&self.nodes[writer].output, writer)
    }

    /// The same for any one `result` that it has.
    fn readers_of(&self, result: &View, writer: usize) -> Option<Vec<usize>> {
        let touches = |&index: &usize| {
            self.nodes[index].views().any(|view| self.is_same_memory(view, result))
        };
        self.is_private(result).then(|| (writer + 1..self.nodes.len()).filter(touches).collect())
    }

    /// Whether two views overlap, and not merely since an allocator has used an address again.
    fn is_same_memory(&self, a: &View, b: &View) -> bool {
        let are_shared = a.value == b.value || !self.is_private(a) && !self.is_private(b);
        are_shared && self.overlap(a, b)
    }

    /// The node that computes the input in `slot` of `reader`, and for nothing else.
    fn only_source(&self, reader: usize, slot: usize) -> Option<usize> {
        let (node, view) = (&self.nodes[reader], self.nodes[reader].inputs[slot]?);
        let writer = self.writer(&view, reader)?;
        let uses =
            node.views().filter(|other| self.is_same_memory(other, &self.nodes[writer].output));
        (uses.count() == 1 && self.readers(writer)? == [reader]).then_some(writer)
    }
}
