//! Moving the results of two nodes into one value, so that one node can write both.
//!
//! ```text
//! before   Q: [token 0][token 1]   K: [token 0][token 1]
//! after    [Q of token 0|K of token 0][Q of token 1|K of token 1]
//! ```

use super::mentions::Mentions;
use super::{MOST_MOVED_BYTES, Node, OpGraph, View};

/// Nodes as they would be after a move, each with its index.
pub type Changes = Vec<(usize, Node)>;

impl OpGraph {
    /// A new value in which the outputs of the two `writers` continue each other in `dimension`, and the nodes
    /// that have views of either. It changes none of them yet.
    pub(super) fn interleave(
        &mut self,
        writers: [usize; 2],
        dimension: usize,
        mentions: &Mentions,
    ) -> Option<(View, Changes)> {
        let [a, b] = writers.map(|index| self.nodes[index].output);
        let is_moved = |view: &View| view.value == a.value || view.value == b.value;
        let works_in_place =
            |&index: &usize| self.nodes[index].inputs.iter().flatten().any(is_moved);
        let can_move = |view: &View| self.is_private(view) && view.is_packed() && !view.is_empty();
        let mut shape = a.shape;
        shape[dimension] = b.shape[dimension];
        let are_alike = (a.dtype, shape) == (b.dtype, b.shape) && a.value != b.value;
        let is_small = a.bytes().len() + b.bytes().len() <= MOST_MOVED_BYTES;
        if !(are_alike && is_small && can_move(&a) && can_move(&b))
            || writers.iter().any(works_in_place)
        {
            return None;
        }

        shape[dimension] += a.shape[dimension];
        let both = self.movable(a.dtype, shape);
        let [a_line, b_line] = [a, b].map(|view| line_bytes(&view, dimension));
        let moves = [(a, a_line, 0), (b, b_line, a_line)].map(|(whole, line, start)| Move {
            whole,
            line,
            to: View { address: start, ..both },
            pitch: a_line + b_line,
        });

        // The readers are usually near. If some views are not found at all, an earlier node has them.
        let (mut changes, mut views_left) = (Changes::new(), mentions.of(&a) + mentions.of(&b));
        for (index, node) in self.nodes.iter().enumerate().skip(writers[0]) {
            if node.views().any(is_moved) {
                let mut node = *node;
                for view in node.views_mut().filter(|view| is_moved(view)) {
                    *view = moves[usize::from(view.value == b.value)].apply(*view)?;
                    views_left -= 1;
                }
                changes.push((index, node));
            }
            if views_left == 0 {
                return Some((both, changes));
            }
        }
        None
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
