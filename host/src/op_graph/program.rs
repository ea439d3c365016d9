//! A graph that is ready to run.

use super::run::Memory;
use super::{Node, OpGraph, Storage, View};
use crate::error::ensure;
use crate::{Device, Error, Result, Tensor, Weight};

/// Nodes whose movable values all have their places in one arena.
#[derive(Clone, Debug)]
pub struct Program {
    /// The addresses of its movable values count from the arena's start.
    pub(super) graph: OpGraph,
    pub(super) arena_bytes: usize,
}

impl Program {
    /// What it runs, in order.
    pub fn nodes(&self) -> &[Node] {
        &self.graph.nodes
    }

    /// The memory that it needs while it runs. Nothing in it lasts, so programs can share one arena.
    pub fn arena_bytes(&self) -> usize {
        self.arena_bytes
    }

    /// Makes its calls on `device`, which may be one that [captures](Device::capture) them. The `arena` must
    /// have no gaps, and be apart from all pinned values.
    pub fn run(&self, device: &Device, arena: &Tensor) -> Result<()> {
        let (found, needed) = (arena.layout().region.len(), self.arena_bytes);
        ensure!(found >= needed, Shape, "the arena has {found} bytes, but {needed} are needed");
        let memory = Bound { graph: &self.graph, arena };
        self.nodes().iter().try_for_each(|node| node.run(device, &memory))
    }
}

struct Bound<'a> {
    graph: &'a OpGraph,
    arena: &'a Tensor,
}

impl Memory for Bound<'_> {
    fn tensor(&self, view: &View) -> Result<Tensor> {
        let (bytes, start) = match self.graph.storage(view) {
            Storage::Pinned(bytes) | Storage::Temporary(bytes) => {
                (bytes, bytes.global::<u8>().address())
            }
            Storage::Movable => (self.arena, 0),
            Storage::Weight(_) => return Err(not_a_tensor()),
            Storage::Absent => return Err(Error::Invalid("a placeholder has no memory".into())),
        };
        // A view that starts before its value gets an offset that fits in no tensor.
        bytes.view(view.address.wrapping_sub(start), view.dtype, &view.shape, Some(&view.strides))
    }

    fn weight(&self, view: &View) -> Option<Result<Weight>> {
        match self.graph.storage(view) {
            Storage::Weight(weight) => Some(Ok(weight.clone())),
            _ => None,
        }
    }
}

pub(super) fn not_a_tensor() -> Error {
    Error::Invalid("only a matmul or a lookup can read a weight".into())
}
