//! What ggml's ops mean. They go by name, since their numbers change from one release to the next.

use std::ffi::{CStr, c_char};

use qgemm::op_graph::{Op, RopeSettings};
use qgemm::{Activation, DType, Function, Operator, Order, Reduction, Rope};

use super::examples::Examples;
use super::layout::{
    OP_POOL_AVG, OP_POOL_MAX, PREC_Q4, PREC_Q8, PREC_UNDEFINED, ROPE_TYPE_IMROPE, ROPE_TYPE_MROPE,
    ROPE_TYPE_NEOX, ROPE_TYPE_NORMAL, SORT_ORDER_DESC, Tensor,
};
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

/// The other functions of a `UNARY` that have no parameters.
pub const FUNCTIONS: &[(&str, Function)] = &[
    ("ABS", Function::Abs),
    ("SGN", Function::Sign),
    ("NEG", Function::Negate),
    ("STEP", Function::Step),
    ("TANH", Function::Tanh),
    ("ELU", Function::Elu),
    ("SIGMOID", Function::Sigmoid),
    ("GELU_QUICK", Function::GeluQuick),
    ("HARDSWISH", Function::HardSwish),
    ("HARDSIGMOID", Function::HardSigmoid),
    ("EXP", Function::Exp),
    ("EXPM1", Function::ExpM1),
    ("SOFTPLUS", Function::Softplus),
    ("FLOOR", Function::Floor),
    ("CEIL", Function::Ceil),
    ("ROUND", Function::Round),
    ("TRUNC", Function::Trunc),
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
    "MUL_MAT", matmul, |node| node.product(Op::Matmul(None));
    "MUL_MAT_ID", experts, |node| node.product(Op::Experts(None));
    "ADD_ID", add_id, |_| Some(Op::AddExpertBiases);
    "SUB", sub, |_| Some(Op::Combine(Operator::Subtract));
    "DIV", div, |_| Some(Op::Combine(Operator::Divide));
    "SQR", sqr, |_| Some(Op::Apply(Function::Square));
    "SQRT", sqrt, |_| Some(Op::Apply(Function::Sqrt));
    "LOG", log, |_| Some(Op::Apply(Function::Ln));
    "SIN", sin, |_| Some(Op::Apply(Function::Sin));
    "COS", cos, |_| Some(Op::Apply(Function::Cos));
    "CLAMP", clamp, |node| Some(Op::Apply(Function::Clamp { least: node.float(0), most: node.float(1) }));
    "LEAKY_RELU", leaky_relu, |node| Some(Op::Apply(Function::LeakyRelu(node.float(0))));
    "FILL", fill, |node| node.inputs[0].take().map(|_| Op::Fill { start: node.float(0), step: 0.0 });
    "ARANGE", arange, |node| Some(Op::Fill { start: node.float(0), step: node.float(2) });
    "REPEAT", repeat, |_| Some(Op::Repeat);
    "CONCAT", concat, |node| 3_usize.checked_sub(node.size(0)?).map(Op::Concat);
    "PAD", pad, |node| Some(Op::Pad([node.size(6)?, node.size(4)?, node.size(2)?, node.size(0)?]));
    "SUM", sum, |node| node.reduce_each(node.inputs[0]?.shape.iter().product(), Reduction::Sum);
    "SUM_ROWS", sum_rows, |_| Some(Op::Reduce(Reduction::Sum));
    "MEAN", mean, |_| Some(Op::Reduce(Reduction::Mean));
    "POOL_1D", pool, pool;
    "CUMSUM", cumsum, |_| Some(Op::CumulativeSum);
    "L2_NORM", l2_norm, |node| Some(Op::L2Norm { epsilon: node.float(0) });
    "ARGSORT", argsort, |node| Some(Op::Argsort(if node.parameters[0] == SORT_ORDER_DESC { Order::Descending } else { Order::Ascending }));
    "TOP_K", top_k, |_| Some(Op::Argsort(Order::Descending));
    "ARGMAX", argmax, argmax;
    "SSM_CONV", convolution, convolution;
    "SSM_SCAN", selective_scan, selective_scan;
    "GATED_DELTA_NET", delta_net, |node| node.with_new_states(Op::DeltaNet);
    "ADD", add, |_| Some(Op::Add);
    "MUL", mul, |_| Some(Op::Mul);
    "SCALE", scale, |node| Some(Op::Scale { factor: node.float(0), shift: node.float(1) });
    "UNARY", unary, unary;
    "GLU", gated, gated;
    "DUP", dup, |_| Some(Op::Copy);
    "CONT", cont, |_| Some(Op::Copy);
    "CPY", copy, |node| node.without_destination(1, Op::Copy);
    "GET_ROWS", get_rows, get_rows;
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
    inputs: [Option<View>; 7],
    output: View,
    second_output: Option<View>,
}

impl Node<'_> {
    fn float(&self, index: usize) -> f32 {
        f32::from_bits(self.parameters[index].cast_unsigned())
    }

    fn size(&self, index: usize) -> Option<usize> {
        self.parameters[index].try_into().ok()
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

    fn product(&self, op: Op) -> Option<Op> {
        // The first parameter asks for wide sums, which they always are, and the second is only a hint. The last
        // says how coarsely activations may be rounded, and only F32 weights are sure to leave them as they are.
        let may_round = [PREC_UNDEFINED, PREC_Q8, PREC_Q4].contains(&self.parameters[3]);
        (may_round || self.inputs[0]?.dtype == DType::F32).then_some(op)
    }

    /// Makes one number of each `length` of a packed input.
    fn reduce_each(&mut self, length: usize, reduction: Reduction) -> Option<Op> {
        let (x, rows) = (self.inputs[0]?, self.output.shape.iter().product());
        let fits = x.is_packed()
            && self.output.is_packed()
            && x.shape.iter().product::<usize>() == rows * length;
        (self.inputs[0], self.output) =
            (Some(x.reshape([1, 1, rows, length])), self.output.reshape([1, 1, rows, 1]));
        fits.then_some(Op::Reduce(reduction))
    }

    /// A scan's node holds its outputs, and behind them as many snapshots of the states as its parameter says.
    fn with_new_states(&mut self, op: Op) -> Option<Op> {
        let ([_, Some(keys), Some(values), ..], all) = (self.inputs, self.output) else {
            return None;
        };
        let [sequences, _, heads, rows] = values.shape;
        self.output = all.reshape(values.shape);
        let states = all.reshape([self.size(0)?.max(1), sequences, heads, rows * keys.shape[3]]);
        let states = View { address: self.output.bytes().end, ..states };
        self.second_output = Some(states);
        (all.is_packed() && states.bytes().end == all.bytes().end).then_some(op)
    }
}

fn unary(node: &mut Node<'_>) -> Option<Op> {
    if node.variant == "XIELU" {
        let [negative, positive, linear, most] = [1, 2, 3, 4].map(|index| node.float(index));
        return Some(Op::Apply(Function::Xielu { negative, positive, linear, most }));
    }
    let function = FUNCTIONS.iter().find(|(name, _)| *name == node.variant);
    let op =
        node.activation().map(Op::Activate).or(function.map(|&(_, function)| Op::Apply(function)));
    op.filter(|_| node.parameters[1..] == [0; 15])
}

/// Looking rows up moves their bits as they are, so I32s can go as F32s.
fn get_rows(node: &mut Node<'_>) -> Option<Op> {
    if let Some(table @ View { dtype: DType::I32, .. }) = &mut node.inputs[0]
        && node.output.dtype == DType::I32
    {
        (table.dtype, node.output.dtype) = (DType::F32, DType::F32);
    }
    Some(Op::GetRows)
}

/// Only windows that lie side by side, and fill their rows.
fn pool(node: &mut Node<'_>) -> Option<Op> {
    let [kind, window, stride, padding, ..] = node.parameters;
    let reduction = match kind {
        OP_POOL_MAX => Reduction::Max,
        OP_POOL_AVG => Reduction::Mean,
        _ => return None,
    };
    node.reduce_each(node.size(1)?, reduction).filter(|_| stride == window && padding == 0)
}

fn argmax(node: &mut Node<'_>) -> Option<Op> {
    node.output = node.output.transpose(2, 3);
    Some(Op::Argsort(Order::Descending))
}

/// Its first source has each channel's state, and then its tokens.
fn convolution(node: &mut Node<'_>) -> Option<Op> {
    let (line, kept) = (node.inputs[0]?, node.inputs[1]?.shape[3].checked_sub(1)?);
    node.inputs[0] = Some(line.narrow(3, kept..line.shape[3]).transpose(2, 3));
    node.inputs[2] = Some(line.narrow(3, 0..kept));
    Some(Op::Convolve(None))
}

fn selective_scan(node: &mut Node<'_>) -> Option<Op> {
    let [states, x, steps, a, b, c, slots] = node.inputs;
    let a_row_for_each_head = steps?.transpose(0, 1).transpose(1, 2).transpose(2, 3);
    node.inputs = [c, b, x, a, Some(a_row_for_each_head), states, slots];
    node.with_new_states(Op::SelectiveScan)
}

fn gated(node: &mut Node<'_>) -> Option<Op> {
    if let [Some(both), None, ..] = node.inputs {
        let half = both.shape[3] / 2;
        let mut halves = [0..half, half..2 * half].map(|range| Some(both.narrow(3, range)));
        halves.rotate_left(usize::from(node.parameters[1] != 0));
        node.inputs[..2].copy_from_slice(&halves);
    }
    let limit = node.float(3);
    match node.variant {
        "SWIGLU_OAI" => Some(Op::Combine(Operator::ClampedSwiglu {
            limit,
            steepness: node.float(2),
            shift: 1.0,
        })),
        "SWIGLU_CLAMP" => {
            Some(Op::Combine(Operator::ClampedSwiglu { limit, steepness: 1.0, shift: 0.0 }))
        }
        _ if node.parameters[2..] != [0; 14] => None,
        "GEGLU_QUICK" => Some(Op::Combine(Operator::GegluQuick)),
        _ => node.activation().map(Op::Activate),
    }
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
        ROPE_TYPE_MROPE | ROPE_TYPE_IMROPE => {
            let [a, b, c, d] =
                [11, 12, 13, 14].map(|index| u16::try_from(node.parameters[index]).ok());
            let positions = node.inputs[1].filter(View::is_packed)?;
            node.inputs[1] = Some(positions.reshape([1, 4, 1, positions.shape[3] / 4]));
            let with_sections =
                if mode == ROPE_TYPE_MROPE { Rope::sections } else { Rope::interleaved_sections };
            with_sections(Rope::neox(node.float(5)), [a?, b?, c?, d?])
        }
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
        let mut read = Node {
            variant: self.variant_of(node),
            parameters: node.op_params,
            inputs: [None; 7],
            output: view(node)?,
            second_output: None,
        };
        for (index, source) in node.sources() {
            read.inputs[index] = Some(view(source)?);
        }
        let op = (known.read)(&mut read)?;
        Some(Step { second_output: read.second_output, ..Step::new(op, &read.inputs, read.output) })
    }
}

/// # Safety
///
/// It must be a C string that lives for ever.
pub(super) unsafe fn name(text: *const c_char) -> &'static str {
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(text) }.to_str().unwrap_or_default()
}
