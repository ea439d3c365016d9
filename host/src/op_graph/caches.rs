//! Attention reads only f16s that are evenly spaced. A cache of another type is converted first, and one whose
//! rows are named for each batch is gathered. Negative rows are padding, which the mask hides.

use std::mem;

use super::node::slot;
use super::{Node, Op, OpGraph, View};
use crate::DType;

impl OpGraph {
    pub(super) fn convert_caches(&mut self) {
        for mut node in mem::take(&mut self.nodes) {
            if let Op::Attention { .. } = node.op {
                let rows = node.inputs[slot::CACHE_ROWS].take();
                for cache in node.inputs[1..3].iter_mut().flatten() {
                    *cache = self.as_f16(*cache, rows);
                }
            }
            self.push(node);
        }
    }

    fn as_f16(&mut self, cache: View, rows: Option<View>) -> View {
        let [_, heads, _, size] = cache.shape;
        let (op, shape) = match rows.map(|rows| rows.shape) {
            Some([.., batches, keys]) => (Op::GetPaddedRows, [batches, heads, keys, size]),
            None if cache.dtype == DType::F16 => return cache,
            None => (Op::Copy, cache.shape),
        };
        let converted = self.movable(DType::F16, shape);
        self.push(Node::new(op, &[Some(cache), rows.map(|rows| rows.transpose(1, 2))], converted));
        converted
    }
}
