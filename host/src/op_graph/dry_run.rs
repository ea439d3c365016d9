//! Whether the library takes a node. Asking the ops themselves leaves no list of rules to fall behind them.

use std::sync::LazyLock;

use super::program::not_a_tensor;
use super::run::Memory;
use super::{Node, OpGraph, Storage, View};
use crate::{Device, DeviceSpec, Result, Tensor, Tier, Weight};

/// More than any real address or size.
const ROOM: usize = 1 << 57;

impl OpGraph {
    // ANCHOR: accepts
    /// Makes the node's calls on memory that isn't there, in a capture that is never launched.
    pub(super) fn accepts(&self, node: &Node) -> bool {
        static CPU: LazyLock<Result<Device>> =
            LazyLock::new(|| Device::open_with_tier(DeviceSpec::Cpu, Tier::Sm75));
        CPU.as_ref().is_ok_and(|device| {
            let memory = Imaginary { device, graph: self, node };
            device.capture(|device| node.run(device, &memory)).is_ok()
        })
    }
    // ANCHOR_END: accepts
}

/// Memory in which a node's views lie as they will when it runs, as far as that is known.
struct Imaginary<'a> {
    device: &'a Device,
    graph: &'a OpGraph,
    node: &'a Node,
}

impl Imaginary<'_> {
    fn bytes_of(&self, view: &View) -> Result<Tensor> {
        let shares_addresses = |other: &&View| self.graph.share_addresses(view, other);
        let space = 1 + self.node.views().take_while(|other| !shares_addresses(other)).count();
        // SAFETY: ops on it are checked, but never run.
        let all = unsafe { self.device.borrow_memory(space * ROOM, ROOM) }?;
        all.view(view.address, view.dtype, &view.shape, Some(&view.strides))
    }

    fn is_weight(&self, view: &View) -> bool {
        matches!(self.graph.storage(view), Storage::Weight(_))
    }
}

impl Memory for Imaginary<'_> {
    fn tensor(&self, view: &View) -> Result<Tensor> {
        if self.is_weight(view) { Err(not_a_tensor()) } else { self.bytes_of(view) }
    }

    fn weight(&self, view: &View) -> Option<Result<Weight>> {
        self.is_weight(view).then(|| Weight::raw(self.bytes_of(view)?))
    }
}
