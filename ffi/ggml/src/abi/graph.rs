//! Reading ggml's tensors and graphs. A reference to either is taken to be to a live one of ggml's, so
//! that its pointers can be followed.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::{ptr, slice};

use qgemm::op_graph::OpGraph;
use qgemm::{DType, Error, Result, WEIGHT_TYPES};

use super::buffers::BufferFields;
use super::layout::{Api, Graph, TENSOR_FLAG_COMPUTE, TENSOR_FLAG_OUTPUT, Tensor};
use super::layout::{BACKEND_BUFFER_USAGE_COMPUTE, BACKEND_BUFFER_USAGE_WEIGHTS};
use super::library::Ggml;
use super::ops::{LEAVE_THEIR_WEIGHTS, VIEWS, name};
use super::placement::Home;
use crate::step::{Origin, Step, View};

/// In which buffers matrices are repacked.
#[derive(Clone, Copy, PartialEq)]
pub enum Repack {
    /// Those that are marked as holding weights.
    Weights,
    /// Unmarked ones too.
    Always,
}

impl Tensor {
    pub fn sources(&self) -> impl Iterator<Item = (usize, &Self)> {
        // SAFETY: a tensor's sources live as long as it does.
        self.src
            .iter()
            .enumerate()
            .filter_map(|(index, source)| Some((index, unsafe { source.as_ref() }?)))
    }

    pub(super) fn buffer(&self, api: Api) -> Option<BufferFields> {
        // SAFETY: a buffer outlives its tensors.
        (!self.buffer.is_null()).then(|| unsafe { api.fields_of(self.buffer) })
    }

    /// The tensor whose memory it is in. ggml never makes that one a view.
    pub(super) fn owner(&self) -> &Self {
        // SAFETY: a tensor lives as long as its views.
        unsafe { self.view_src.as_ref() }.unwrap_or(self)
    }
}

impl Graph {
    fn nodes(&self) -> impl Iterator<Item = &Tensor> {
        let count = self.n_nodes as usize;
        let nodes = match count {
            0 => &[],
            // SAFETY: a graph has this many nodes, which live as long as it does.
            _ => unsafe { slice::from_raw_parts(self.nodes, count) },
        };
        // SAFETY: as above.
        nodes.iter().filter_map(|node| unsafe { node.as_ref() })
    }
}

/// How often `node` is a source in the whole graph, of which this one may be a part.
pub fn uses(graph: &Graph, node: *const Tensor) -> Option<i32> {
    let set = &graph.visited_hash_set;
    if set.size == 0 || graph.use_counts.is_null() {
        return None;
    }
    // Linear probing, from the address less its last four bits.
    let slots = (0..set.size).map(|step| ((node.addr() >> 4) + step) % set.size);
    // SAFETY: each slot has a bit, and those whose bit is set have a key and a count.
    unsafe {
        let mut filled = slots.take_while(|slot| *set.used.add(slot / 32) >> (slot % 32) & 1 == 1);
        filled.find(|&slot| *set.keys.add(slot) == node).map(|slot| *graph.use_counts.add(slot))
    }
}

impl Ggml {
    /// Whether the device at `home` can run a node, whose tensors may have no memory yet.
    pub fn supports(&self, node: &Tensor, home: Home) -> bool {
        let computes = |node: &Tensor| {
            self.is_idle(node) || self.unplaced(node).is_some_and(OpGraph::is_possible)
        };
        if !computes(node) {
            self.declined.note(self.describe(node));
            return false;
        }
        let keeps_with_weights = |node: &Tensor| {
            !LEAVE_THEIR_WEIGHTS.contains(&self.op_of(node)) && !self.is_offloaded(node)
        };
        self.is_idle(node) || home.suits(node, computes, keeps_with_weights)
    }

    /// Whether a node whose weights are in the host's memory should have them copied to the device.
    pub fn offloads(&self, node: &Tensor) -> bool {
        self.offers_offloading.store(true, Ordering::Relaxed);
        self.has_a_large_batch(node)
    }

    fn has_a_large_batch(&self, node: &Tensor) -> bool {
        /// From here on, multiplying on the CPU takes longer than the copy.
        const LEAST_TOKENS: i64 = 32;
        let tokens = match self.op_of(node) {
            // It reads only a little of its table.
            "GET_ROWS" => 0,
            "MUL_MAT" => node.ne[1],
            "MUL_MAT_ID" | "ADD_ID" | "ROPE" => node.ne[2],
            _ => node.ne[1..].iter().product(),
        };
        tokens >= LEAST_TOKENS
    }

    /// Whether ggml has been told so of `node`. It asks only about weights that are in its own order.
    fn is_offloaded(&self, node: &Tensor) -> bool {
        let is_weight = |source: &&Tensor| {
            source
                .buffer(self.api)
                .is_some_and(|buffer| buffer.usage == BACKEND_BUFFER_USAGE_WEIGHTS)
        };
        let weight = node.sources().map(|(_, source)| source).find(is_weight);
        // SAFETY: a weight has a buffer, which outlives it.
        let is_on_the_host =
            weight.is_some_and(|weight| unsafe { (self.backend_buffer_is_host)(weight.buffer) });
        is_on_the_host
            && self.has_a_large_batch(node)
            && self.offers_offloading.load(Ordering::Relaxed)
    }

    /// A node's op, and the type that it works on.
    fn describe(&self, node: &Tensor) -> String {
        let first = node.sources().next().map_or(node, |(_, source)| source);
        // SAFETY: the id is one of ggml's own, and names are C strings.
        let dtype = unsafe { name((self.type_name)(first.r#type)) };
        format!("{} of {dtype}", self.variant_of(node))
    }

    fn view_at(&self, tensor: &Tensor, address: usize, origin: Origin) -> Option<View> {
        let [mut shape, mut strides] = [tensor.ne.map(|extent| extent as usize), tensor.nb];
        shape.reverse();
        strides.reverse();
        Some(View { dtype: self.dtype_of(tensor)?, shape, strides, address, value: origin })
    }

    /// Whether a node has nothing to compute.
    fn is_idle(&self, node: &Tensor) -> bool {
        VIEWS.contains(&self.op_of(node)) || node.ne.contains(&0)
    }

    /// All of `tensor`, if it is a matrix that may be kept repacked.
    pub fn weight(&self, tensor: &Tensor, repack: Repack) -> Option<View> {
        let usage = tensor.buffer(self.api)?.usage;
        let is_wanted = usage == BACKEND_BUFFER_USAGE_WEIGHTS
            || repack == Repack::Always && usage != BACKEND_BUFFER_USAGE_COMPUTE;
        let is_given = is_wanted && tensor.view_src.is_null() && self.op_of(tensor) == "NONE";
        self.view_at(tensor, tensor.data.addr(), Origin::Weight).filter(|view| {
            let can_gain = view.dtype != DType::F32 && WEIGHT_TYPES.contains(&view.dtype);
            is_given && can_gain && view.is_packed() && !view.is_empty()
        })
    }

    /// The addresses of `tensor`, gaps included, if it is in the memory of the device with this `home`.
    pub fn bytes_in(&self, tensor: &Tensor, home: Home) -> Option<Range<usize>> {
        let is_there = ptr::eq(tensor.owner().buffer(self.api)?.buffer_type, home.memory);
        // SAFETY: the tensor is one of ggml's own.
        is_there.then(|| tensor.data.addr()..tensor.data.addr() + unsafe { (self.nbytes)(tensor) })
    }

    /// The graph of one node, with placeholders for the memory that its tensors may not have yet.
    fn unplaced(&self, node: &Tensor) -> Option<OpGraph> {
        let step = self.step(node, |tensor| {
            self.view_at(
                tensor,
                tensor.view_offs,
                Origin::Private(ptr::from_ref(tensor.owner()).addr()),
            )
        })?;
        let (mut graph, mut values) = (OpGraph::default(), HashMap::new());
        let node = step
            .try_map(|view| Ok(*values.entry(view.value).or_insert_with(|| graph.placeholder())));
        graph.push(node.ok()?);
        Some(graph)
    }

    /// The nodes that have something to compute, in order.
    pub fn steps(&self, graph: &Graph, home: Home, repack: Repack) -> Result<Vec<Step>> {
        let private = private_nodes(graph);
        let view = |tensor: &Tensor| {
            let number = private.get(&ptr::from_ref(tensor.owner()));
            let origin = number.map_or(Origin::Other, |&number| Origin::Private(number));
            self.weight(tensor, repack).or_else(|| self.view_at(tensor, tensor.data.addr(), origin))
        };
        let busy = graph
            .nodes()
            .filter(|node| node.flags & TENSOR_FLAG_COMPUTE != 0 && !self.is_idle(node));
        busy.map(|node| {
            let refusal = |reason| {
                Error::Unsupported(format!("can't compute this {}{reason}", self.variant_of(node)))
            };
            if node.buffer(self.api).is_some_and(|buffer| home.is_foreign(buffer)) {
                return Err(refusal(", since ggml has put its output in another backend's buffer"));
            }
            self.step(node, view).ok_or_else(|| refusal(""))
        })
        .collect()
    }
}

/// The number of each node whose memory only this graph reads.
fn private_nodes(graph: &Graph) -> HashMap<*const Tensor, usize> {
    let mut seen = HashMap::<_, i32>::new();
    for (_, source) in graph.nodes().flat_map(Tensor::sources) {
        *seen.entry(ptr::from_ref(source)).or_default() += 1;
    }
    let mut private = HashMap::new();
    for (number, node) in graph.nodes().enumerate() {
        // One that nothing uses is a result, whether or not it is marked as one.
        let is_inner = node.flags & TENSOR_FLAG_OUTPUT == 0
            && seen.get(&ptr::from_ref(node)).is_some_and(|&seen| uses(graph, node) == Some(seen));
        if !is_inner {
            private.remove(&ptr::from_ref(node.owner()));
        } else if node.view_src.is_null() {
            private.insert(ptr::from_ref(node), number);
        }
    }
    private
}
