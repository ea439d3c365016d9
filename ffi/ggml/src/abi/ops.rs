//! What ggml's ops mean. They go by name, since their numbers change from one release to the next.

use std::ffi::{CStr, c_char};

use qgemm::op_graph::{Op, RopeSettings};
use qgemm::{Activation, DType, Rope};

use super::examples::Examples;
use super::layout::{PREC_Q4, PREC_Q8, PREC_UNDEFINED, ROPE_TYPE_NEOX, ROPE_TYPE_NORMAL, Tensor};
use super::library::Ggml;
use crate::step::{Step, View};

/// Those that compute nothing.
pub const VIEWS: &[&str] = &["NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"];

/// ggml's scheduler puts a node on the backend of its weights, except for these, whose weights are small.
pub const LEAVE_THEIR_WEIGHTS: &[&str] = &["ROPE", "FLASH_ATTN_EXT"];

/// Each function's name as a `UNARY`, and as a `GLU`.
pub const ACTIVATIONS: &[(&str, &str, Activation)] = &[
    ("RELU", "REGLU", Activation::Relu),
    ("SILU", "SWIGLU", Activation::Silu),
    ("GELU", "GEGLU", Activation::GeluTanh),
    ("GELU_ERF", "GEGLU_ERF", Activation::Gelu),
];

/// An op that the library has. A node with a source or a parameter that its examples lack asks for
/// something that is not known here, and is declined.
pub struct Known {
    pub name: &'static str,
    pub examples: fn(&mut Examples<'_>) -> Option<()>,
    read: fn(&mut Node<'_>) -> Option<Op>,
}

macro_rules! ops {
    ($($name:literal, $examples:ident, $read:expr;)*) => {
        &[$(Known { name: $name, examples: |examples| examples.$examples(), read: $read }),*]
    };
}

pub const OPS: &[Known] = ops! {
    "MUL_MAT", matmul, matmul;
    "ADD", add, |_| Some(Op::Add);
    "MUL", mul, |_| Some(Op::Mul);
    "SCALE", scale, |node| Some(Op::Scale { factor: node.float(0), shift: node.float(1) });
    "UNARY", unary, |node| node.activation().map(Op::Activate);
    "GLU", gated, gated;
    "DUP", dup, |_| Some(Op::Copy);
    "CONT", cont, |_| Some(Op::Copy);
    "CPY", copy, |node| node.without_destination(1, Op::Copy);
    "GET_ROWS", get_rows, |_| Some(Op::GetRows);
    "SET_ROWS", set_rows, |node| node.without_destination(2, Op::SetRows);
    "NORM", layer_norm, |node| Some(Op::Norm { centres: true, epsilon: node.float(0) });
    "RMS_NORM", rms_norm, |node| Some(Op::Norm { centres: false, epsilon: node.float(0) });
    "SOFT_MAX", softmax, |node| Some(Op::Softmax { scale: node.float(0), max_bias: node.float(1) });
    "ROPE", rope, rope;
    "FLASH_ATTN_EXT", attention,
        |node| Some(Op::Attention { scale: Some(node.float(0)), max_bias: node.float(1), soft_cap: node.float(2) });
};

struct Node<'a> {
    /// For `UNARY` and `GLU`, the function's name.
    variant: &'a str,
    parameters: [i32; 16],
    inputs: [Option<View>; 6],
}

impl Node<'_> {
    fn float(&self, index: usize) -> f32 {
        f32::from_bits(self.parameters[index].cast_unsigned())
    }

    fn activation(&self) -> Option<Activation> {
        let named =
            ACTIVATIONS.iter().find(|(plain, gated, _)| [*plain, *gated].contains(&self.variant));
        named.map(|&(.., activation)| activation)
    }

    /// The node is a view of that source, so the step has it as its output.
    fn without_destination(&mut self, source: usize, op: Op) -> Option<Op> {
        let (from, to) = (self.inputs[0]?.dtype, self.inputs[source].take()?.dtype);
        // 16-bit floats often lie halfway between two codes, and ggml's CPU backend breaks such ties another
        // way than the reference quantizers, which the library follows.
        (from == DType::F32 || !to.is_quantized()).then_some(op)
    }
}

fn matmul(node: &mut Node<'_>) -> Option<Op> {
    // The first parameter asks for wide sums, which they always are, and the second is only a hint. The last
    // says how coarsely activations may be rounded, and only F32 weights are sure to leave them as they are.
    let may_round = [PREC_UNDEFINED, PREC_Q8, PREC_Q4].contains(&node.parameters[3]);
    (may_round || node.inputs[0]?.dtype == DType::F32).then_some(Op::Matmul(None))
}

fn gated(node: &mut Node<'_>) -> Option<Op> {
    if let [Some(both), None, ..] = node.inputs {
        let half = both.shape[3] / 2;
        let mut halves = [0..half, half..2 * half].map(|range| Some(both.narrow(3, range)));
        halves.rotate_left(usize::from(node.parameters[1] != 0));
        node.inputs[..2].copy_from_slice(&halves);
    }
    node.activation().map(Op::Activate)
}

fn rope(node: &mut Node<'_>) -> Option<Op> {
    let [_, channels, mode, keeps_fractions, original_context, .., offset] = node.parameters;
    // With no channels to turn, its other numbers mean nothing. llama.cpp leaves them all zero when it asks
    // where a model's frequency factors should go.
    if channels == 0 {
        node.inputs[1..].fill(None);
        return Some(Op::Copy);
    }
    let (offset, channels) = (offset.try_into().ok()?, usize::try_from(channels).ok()?);
    let rope = match mode {
        ROPE_TYPE_NORMAL => Rope::normal(node.float(5)),
        ROPE_TYPE_NEOX => Rope::neox(node.float(5)),
        _ => return None,
    };
    // In a context of 0 every pair is slow, as it is in one of 1.
    let original_context = original_context.max(1).cast_unsigned();
    let rope = rope
        .channels(channels)
        .frequency_scale(node.float(6))
        .magnitude(node.float(8))
        .yarn(original_context, node.float(7), node.float(9), node.float(10));
    let rope = if keeps_fractions == 0 { rope } else { rope.exact_ramp() };
    let in_use = |factors: View| factors.narrow(3, 0..factors.shape[3].min(channels / 2));
    node.inputs[2] = node.inputs[2].map(in_use);
    Some(Op::Rope(RopeSettings::new(&rope, offset)))
}

impl Ggml {
    /// The name of a node's op.
    pub fn op_of(&self, node: &Tensor) -> &'static str {
        // SAFETY: the number is one of ggml's own.
        unsafe { name((self.op_name)(node.op)) }
    }

    /// The same, but for `UNARY` and `GLU` the name of the function.
    pub fn variant_of(&self, node: &Tensor) -> &'static str {
        // SAFETY: the node is one of ggml's own.
        unsafe { name((self.op_desc)(node)) }
    }

    /// A node as a step, with the `view` of each of its tensors, unless its op or a type is not known.
    pub(super) fn step(
        &self,
        node: &Tensor,
        mut view: impl FnMut(&Tensor) -> Option<View>,
    ) -> Option<Step> {
        let name = self.op_of(node);
        let known = OPS.iter().find(|known| known.name == name)?;
        if !self.understood.get(name)?.covers(node) {
            return None;
        }
        let mut read =
            Node { variant: self.variant_of(node), parameters: node.op_params, inputs: [None; 6] };
        for (index, source) in node.sources() {
            read.inputs[index] = Some(view(source)?);
        }
        Some(Step::new((known.read)(&mut read)?, &read.inputs, view(node)?))
    }
}

/// # Safety
///
/// It must be a C string that lives for ever.
unsafe fn name(text: *const c_char) -> &'static str {
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(text) }.to_str().unwrap_or_default()
}
