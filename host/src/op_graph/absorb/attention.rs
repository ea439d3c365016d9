//! What a decoding step's attention takes in. Each rule goes one op further back from it.

use super::{Absorption, Rule};
use crate::DType;
use crate::op_graph::node::slot::{
    HEAD_GAINS, NEW_INDICES, NEW_ROWS, NORM_ADDEND, NORM_BIAS, NORM_GAIN, ROPE_FACTORS,
    ROPE_POSITIONS, TABLES,
};
use crate::op_graph::{Node, Op, OpGraph, Storage, View};

/// In the order in which they are tried.
pub const INTO_ATTENTION: &[Rule] = &[cache_writes, scale_of_queries, ropes, norms_of_heads];

/// The slots of the queries and of the new keys.
const Q_AND_K: [usize; 2] = [0, NEW_ROWS[0]];

fn cache_writes(graph: &OpGraph, index: usize) -> Option<Absorption> {
    let (mut attention, mut absorbed) = (graph.nodes[index], Vec::new());
    let Op::Attention { .. } = attention.op else { return None };
    for part in 0..2 {
        let cache = attention.inputs[1 + part]?;
        let Storage::Pinned(memory) = graph.storage(&cache) else { return None };
        let source = graph.writer(&cache, index).filter(|_| !memory.device().is_reference())?;
        let Node { op: Op::SetRows, inputs: [Some(rows), indices, ..], output: table, .. } =
            graph.nodes[source]
        else {
            return None;
        };
        attention.inputs[NEW_ROWS[part]] = Some(in_heads_of(&cache, rows)?);
        attention.inputs[NEW_INDICES[part]] = indices;
        attention.inputs[TABLES[part]] = Some(in_heads_of(&cache, table)?);
        absorbed.push(source);
    }
    Some(Absorption { absorbed, changes: vec![(index, attention)] })
}

/// Gemma scales its queries by an op of their own.
fn scale_of_queries(graph: &OpGraph, index: usize) -> Option<Absorption> {
    let mut attention =
        with_new_tokens(graph, index).filter(|node| node.prologue.rope.is_none())?;
    let (source, scaling) = undo(graph, index, &mut attention, 0)?;
    let (Op::Scale { factor, shift: 0.0 }, Op::Attention { scale: Some(scale), .. }) =
        (scaling.op, &mut attention.op)
    else {
        return None;
    };
    *scale *= factor;
    Some(Absorption { absorbed: vec![source], changes: vec![(index, attention)] })
}

fn ropes(graph: &OpGraph, index: usize) -> Option<Absorption> {
    let mut attention = with_new_tokens(graph, index)?;
    let [queries, keys] = Q_AND_K.map(|slot| undo(graph, index, &mut attention, slot));
    let ((first, queries), (second, keys)) = (queries?, keys?);
    let Op::Rope(settings) = queries.op else { return None };
    let are_alike = keys.op == queries.op && keys.inputs[1..] == queries.inputs[1..];
    attention.prologue.rope = Some(settings);
    [attention.inputs[ROPE_POSITIONS], attention.inputs[ROPE_FACTORS]] =
        [queries.inputs[1], queries.inputs[2]];
    (are_alike && settings.offset == 0)
        .then(|| Absorption { absorbed: vec![first, second], changes: vec![(index, attention)] })
}

fn norms_of_heads(graph: &OpGraph, index: usize) -> Option<Absorption> {
    let mut attention = with_new_tokens(graph, index)?;
    let [queries, keys] = Q_AND_K.map(|slot| undo(graph, index, &mut attention, slot));
    let ((first, queries), (second, keys)) = (queries?, keys?);
    let Op::Norm { centres: false, epsilon } = queries.op else { return None };
    attention.prologue.epsilon = Some(epsilon);
    for (norm, slot) in [queries, keys].into_iter().zip(HEAD_GAINS) {
        let is_simple = norm.inputs[NORM_ADDEND].is_none() && norm.inputs[NORM_BIAS].is_none();
        attention.inputs[slot] =
            Some(norm.inputs[NORM_GAIN].filter(|_| is_simple && norm.op == queries.op)?);
    }
    Some(Absorption { absorbed: vec![first, second], changes: vec![(index, attention)] })
}

fn with_new_tokens(graph: &OpGraph, index: usize) -> Option<Node> {
    Some(graph.nodes[index]).filter(|node| node.inputs[NEW_ROWS[0]].is_some())
}

/// Finds the op on `[1, tokens, heads, size]` whose result is the input in `slot`, and puts its input there instead.
fn undo(graph: &OpGraph, index: usize, attention: &mut Node, slot: usize) -> Option<(usize, Node)> {
    let source = graph.only_source(index, slot)?;
    let (node, taken) = (graph.nodes[source], attention.inputs[slot]?);
    let [batches, heads, tokens, size] = taken.shape;
    // As attention takes it: the tokens in batches, and the heads before them.
    let as_taken = |view: View| {
        let [_, token_bytes, head_bytes, value_bytes] = view.strides;
        let strides = [tokens * token_bytes, head_bytes, token_bytes, value_bytes];
        let fits = view.shape == [1, batches * tokens, heads, size] && view.dtype == DType::F32;
        fits.then_some(View { shape: taken.shape, strides, ..view })
    };
    as_taken(node.output).filter(|result| result.is_same(&taken))?;
    attention.inputs[slot] = Some(as_taken(node.inputs[0]?)?);
    Some((source, node))
}

/// Rows for a `cache` as `[1, heads, rows, size]`. ggml has all the heads of a token as one row.
fn in_heads_of(cache: &View, view: View) -> Option<View> {
    let ([_, heads, _, size], [_, _, row_bytes, value_bytes]) = (cache.shape, view.strides);
    match view.shape {
        [1, found, _, columns] if [found, columns] == [heads, size] => Some(view),
        [1, 1, rows, columns] if columns == heads * size && !view.dtype.is_quantized() => {
            let strides = [0, size * value_bytes, row_bytes, value_bytes];
            Some(View { shape: [1, heads, rows, size], strides, ..view })
        }
        _ => None,
    }
}
