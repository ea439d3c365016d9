//! How often each value is read or written.

use super::{Node, View};

/// For each value, the views of it that nodes have.
#[derive(Default)]
pub struct Mentions(Vec<usize>);

impl Mentions {
    pub fn count(nodes: &[Node]) -> Self {
        let mut mentions = Self::default();
        nodes.iter().for_each(|node| mentions.add(node));
        mentions
    }

    /// Those of the value that `view` is of.
    pub fn of(&self, view: &View) -> usize {
        self.0[view.value.0]
    }

    pub fn add(&mut self, node: &Node) {
        for view in node.views() {
            self.0.resize(self.0.len().max(view.value.0 + 1), 0);
            self.0[view.value.0] += 1;
        }
    }

    pub fn remove(&mut self, node: &Node) {
        node.views().for_each(|view| self.0[view.value.0] -= 1);
    }
}
