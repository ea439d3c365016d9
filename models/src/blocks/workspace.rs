//! Memory for what a block passes between its ops.

use qgemm::op_graph::{OpGraph, View};
use qgemm::{DType, Device, Result, Tensor};

use super::ensure;

/// Memory that a block uses while it runs. Nothing in it lasts, so one serves any number of blocks,
/// with up to as many tokens as it was sized for.
#[derive(Debug)]
pub struct Workspace {
    arena: Tensor,
}

impl Workspace {
    /// Allocates `bytes`, which a block's `workspace_bytes` gives.
    pub fn new(device: &Device, bytes: usize) -> Result<Self> {
        Ok(Self { arena: device.zeros(DType::I8, &[bytes])? })
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.arena.shape()[0]
    }

    /// What the graph that `build` makes needs for this many `tokens`, none of whose values is wider than `widest`.
    pub(crate) fn bytes_for(
        tokens: usize,
        widest: usize,
        build: impl FnOnce(&mut OpGraph),
    ) -> usize {
        /// No device has room for this many values, and counting their bytes could overflow.
        const TOO_MANY: usize = 1 << 48;
        if tokens.saturating_mul(widest) >= TOO_MANY {
            return usize::MAX;
        }
        let mut graph = OpGraph::default();
        build(&mut graph);
        graph.optimize().arena_bytes()
    }

    /// Makes the calls of a `graph` for this many `tokens`.
    pub(crate) fn run(&mut self, device: &Device, graph: OpGraph, tokens: usize) -> Result<()> {
        let program = graph.optimize();
        let (found, needed) = (self.bytes(), program.arena_bytes());
        ensure!(
            found >= needed,
            "the workspace has {found} bytes, but {tokens} tokens need {needed}"
        );
        program.run(device, &self.arena)
    }
}

/// What stands for one of the caller's tensors while a graph is measured.
pub(crate) fn placeholder(graph: &mut OpGraph, dtype: DType, shape: [usize; 4]) -> View {
    View::packed(dtype, shape, 0, graph.placeholder())
}
