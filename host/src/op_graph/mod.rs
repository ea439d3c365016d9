//! A graph of ops: front ends say *what* to compute, and this module decides how.
//!
//! `qgemm-models` and the llama.cpp backend both list small ops here, in order. [`OpGraph::optimize`] then makes a
//! [`Program`] of them, in these passes:
//!
//! | Pass | Does |
//! |---|---|
//! | `fuse` | Joins a node with the one that takes its result, by one of the `patterns`. |
//! | `merge` | Joins nodes that work side by side, such as the projections of Q, K and V. |
//! | `absorb` | Has attention, the matmuls, the router of experts and the convolution take in the small ops around them. |
//! | `arena` | Gives the values in between their memory, of which each is used over and over. |
//!
//! A [`Value`] is *pinned*, at an address that its owner chose, or *movable*. Nodes read and write [`View`]s of
//! values, so a write into existing memory, such as a cache, is a node like any other. Pinned values may share
//! addresses, since ggml reuses its memory. So a pass moves a node only past those that touch none of its bytes.
//!
//! ```
//! use qgemm::op_graph::OpGraph;
//! use qgemm::{Activation, DType, Device, Weight};
//!
//! let device = Device::from_env()?;
//! let w = Weight::raw(device.upload(&[1.0_f32, -1.0], &[2, 1])?)?;
//! let (x, y) = (device.upload(&[3.0_f32], &[1])?, device.zeros(DType::F32, &[2])?);
//!
//! let mut graph = OpGraph::default();
//! let [input, output] = [&x, &y].map(|tensor| graph.pin(tensor));
//! let product = graph.matmul(input, &w);
//! let activated = graph.activate(Activation::Relu, product);
//! graph.copy(activated, output);
//!
//! let program = graph.optimize();
//! assert_eq!(program.nodes().len(), 1);
//! program.run(&device, &device.zeros(DType::I8, &[program.arena_bytes()])?)?;
//! assert_eq!(y.to_vec::<f32>()?, [3.0, 0.0]);
//! # Ok::<(), qgemm::Error>(())
//! ```
//!
//! This module is what qgemm's own crates share, and it changes with them.

mod absorb;
mod arena;
mod build;
mod dry_run;
mod fuse;
mod interleave;
mod mentions;
mod merge;
mod node;
mod patterns;
mod program;
mod run;
mod view;

pub use node::{Node, Op, Prologue, RopeSettings};
pub use program::Program;
pub use view::View;

use crate::{DType, Tensor, Weight, WeightFormat};

/// A temporary that is moved takes memory that its owner has not reckoned with, so a large one stays.
const MOST_MOVED_BYTES: usize = 128 << 20;

/// Some memory that a graph's nodes read or write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value(usize);

/// Where a value lies.
#[derive(Clone, Debug)]
enum Storage {
    /// In these bytes.
    Pinned(Tensor),
    /// In these too. But nothing outside the graph reads it, so it may be moved, or never be written at all.
    Temporary(Tensor),
    /// Wherever the arena has room.
    Movable,
    Weight(Weight),
    /// In memory of its own that doesn't exist yet.
    Absent,
}

/// Ops in the order that gives them their meaning, and the values that they work on.
#[derive(Clone, Debug, Default)]
pub struct OpGraph {
    values: Vec<Storage>,
    nodes: Vec<Node>,
}

impl OpGraph {
    /// All of `tensor`, which keeps its place, and whatever the graph writes there.
    pub fn pin(&mut self, tensor: &Tensor) -> View {
        View::of(tensor, self.add_value(Storage::Pinned(tensor.bytes())))
    }

    /// A value somewhere in `tensor` that a node computes, and that only later nodes read.
    pub fn temporary(&mut self, tensor: &Tensor) -> Value {
        self.add_value(Storage::Temporary(tensor.bytes()))
    }

    /// A new value, for which the graph finds the memory.
    pub fn movable(&mut self, dtype: DType, shape: [usize; 4]) -> View {
        View::packed(dtype, shape, 0, self.add_value(Storage::Movable))
    }

    /// A pinned value that has no memory. A graph with one can be checked and measured, but not run.
    pub fn placeholder(&mut self) -> Value {
        self.add_value(Storage::Absent)
    }

    /// All of `weight`, for a matmul or a lookup.
    pub fn weight(&mut self, weight: &Weight) -> View {
        let value = self.add_value(Storage::Weight(weight.clone()));
        match weight.format() {
            WeightFormat::Ggml(_) => View::of(weight.tensor(), value),
            // Only its shape can matter, since no other op reaches its bytes.
            _ => View::packed(DType::F32, [1, 1, weight.rows(), weight.columns()], 0, value),
        }
    }

    /// Adds a node, whose views must be of this graph's values.
    pub fn push(&mut self, node: Node) {
        self.nodes.push(node);
    }

    /// Whether the library takes every node, judged by their types, shapes and places.
    pub fn is_possible(self) -> bool {
        self.nodes.iter().all(|node| self.accepts(node))
    }

    // ANCHOR: optimize
    /// The fewest launches that give the pinned values what the nodes would.
    pub fn optimize(mut self) -> Program {
        self.absorb(absorb::AROUND_EXPERTS);
        self.absorb(absorb::INTO_RECURRENT);
        self.fuse();
        self.absorb(absorb::INTO_ATTENTION);
        self.merge();
        self.absorb(absorb::INTO_MATMULS);
        self.work_in_place();
        self.allocate()
    }
    // ANCHOR_END: optimize

    /// The nodes one by one, as they were given.
    pub fn unoptimized(self) -> Program {
        self.allocate()
    }

    fn add_value(&mut self, storage: Storage) -> Value {
        self.values.push(storage);
        Value(self.values.len() - 1)
    }

    fn storage(&self, view: &View) -> &Storage {
        &self.values[view.value.0]
    }

    /// Whether only the graph's own nodes read the value of `view`.
    fn is_private(&self, view: &View) -> bool {
        matches!(self.storage(view), Storage::Temporary(_) | Storage::Movable)
    }

    /// Whether the address of `view` is the device's. Any other counts from a start that only its value has.
    fn has_real_address(&self, view: &View) -> bool {
        match self.storage(view) {
            Storage::Pinned(_) | Storage::Temporary(_) => true,
            Storage::Weight(weight) => weight.format() != WeightFormat::Marlin,
            Storage::Movable | Storage::Absent => false,
        }
    }

    fn share_addresses(&self, a: &View, b: &View) -> bool {
        a.value == b.value || self.has_real_address(a) && self.has_real_address(b)
    }

    fn overlap(&self, a: &View, b: &View) -> bool {
        self.share_addresses(a, b) && a.footprint().may_overlap(&b.footprint())
    }

    /// Whether `node` may write a byte of `view`.
    fn writes(&self, node: &Node, view: &View) -> bool {
        node.outputs().any(|output| self.overlap(output, view))
    }

    /// Whether the order of two nodes matters: whether either writes a byte that the other touches.
    fn conflict(&self, a: &Node, b: &Node) -> bool {
        let writes_into =
            |writer, other: &Node| other.views().any(|view| self.writes(writer, view));
        writes_into(a, b) || writes_into(b, a)
    }
}
