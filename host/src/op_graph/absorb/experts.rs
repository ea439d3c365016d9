//! The small ops around a mixture of experts: those that choose them, and those that add up their results.

use super::{Absorption, Rule};
use crate::op_graph::node::slot::{EXPERT_BIAS, UP};
use crate::op_graph::{Node, Op, OpGraph, Storage, View};
use crate::{DType, Function, Operator, Order, Reduction, Routing};

/// These come before any other pass can take one of their ops for itself.
pub const AROUND_EXPERTS: &[Rule] = &[routing, weighted_sum];

const PLAIN_SOFTMAX: Op = Op::Softmax { scale: 1.0, max_bias: 0.0 };

/// From the sort of the scores, back to the logits and on to the weights:
///
/// ```text
/// logits ─ (softmax or sigmoid) ─┬─ (+ bias) ─ argsort ─┬─ ids
///                                └───────── get_rows ───┴─ (softmax) ─ (÷ clamp(sum)) ─ (scale) ─ weights
/// ```
fn routing(graph: &OpGraph, sort: usize) -> Option<Absorption> {
    let Node {
        op: Op::Argsort(Order::Descending),
        inputs: [Some(sorted), ..],
        output: all_ids,
        ..
    } = graph.nodes[sort]
    else {
        return None;
    };
    let readers = graph.readers(sort)?;
    let lookup = *readers.first()?;
    let Node { op: Op::GetRows, inputs: [Some(table), Some(ids), None, ..], .. } =
        graph.nodes[lookup]
    else {
        return None;
    };
    let ([_, _, tokens, experts], used) = (sorted.shape, ids.shape[3]);
    let takes_only_the_ids = |&reader: &usize| {
        graph.nodes[reader]
            .views()
            .filter(|view| graph.is_same_memory(view, &all_ids))
            .all(|view| view.is_same(&ids))
    };
    let has_a_score_in_each_row = table.shape == [1, tokens, experts, 1] && table.is_packed();
    if !(ids.is_same(&all_ids.narrow(3, 0..used))
        && readers.iter().all(takes_only_the_ids)
        && has_a_score_in_each_row)
    {
        return None;
    }

    let (scores, mut absorbed, mut bias) = (table.reshape(sorted.shape), vec![sort], None);
    if !sorted.is_same(&scores) {
        let sum = graph.only_source(sort, 0)?;
        let Node { op: Op::Add, inputs: [Some(plain), addend, ..], output, .. } = graph.nodes[sum]
        else {
            return None;
        };
        (plain.is_same(&scores) && output.is_same(&sorted)).then_some(())?;
        bias = addend;
        absorbed.push(sum);
    }
    let is_for_routing = |&scoring: &usize| {
        let is_ours = |reader: &usize| *reader == lookup || absorbed.contains(reader);
        let Node { output, inputs, .. } = &graph.nodes[scoring];
        output.is_same(&scores)
            && inputs[1..].iter().all(Option::is_none)
            && graph.readers(scoring).is_some_and(|all| all.iter().all(is_ours))
    };
    let scoring =
        graph.writer(&scores, sort).filter(is_for_routing).and_then(|scoring| {
            match graph.nodes[scoring].op {
                op if op == PLAIN_SOFTMAX => Some((scoring, Routing::softmax())),
                Op::Apply(Function::Sigmoid) => Some((scoring, Routing::sigmoid())),
                _ => None,
            }
        });
    let logits =
        scoring.as_ref().map_or(Some(scores), |(scoring, _)| graph.nodes[*scoring].inputs[0])?;
    let (scoring, routing) = scoring.unzip();
    absorbed.extend(scoring);

    let mut weights = Weights { graph, shape: ids.shape, last: lookup, absorbed };
    let routing = weights.follow(routing.unwrap_or_else(Routing::logits));
    let Weights { last, absorbed, .. } = weights;
    let output =
        Some(graph.nodes[last].output).filter(|output| output.is_packed())?.reshape(ids.shape);
    let route = Node {
        second_output: Some(ids),
        ..Node::new(Op::Route(routing.settings), &[Some(logits), bias], output)
    };
    Some(Absorption { absorbed, changes: vec![(last, route)] })
}

/// The chosen scores, on their way to becoming weights.
struct Weights<'a> {
    graph: &'a OpGraph,
    /// With a row for each token.
    shape: [usize; 4],
    /// The node that has worked on them last.
    last: usize,
    /// Those before it.
    absorbed: Vec<usize>,
}

impl Weights<'_> {
    /// Goes on past each step that a `routing` can take too.
    fn follow(&mut self, mut routing: Routing) -> Routing {
        if let Some([softmax]) = self.readers().filter(|&[reader]| {
            self.graph.nodes[reader].op == PLAIN_SOFTMAX && self.has_rows(reader, 1)
        }) {
            routing = routing.softmax_of_chosen();
            self.advance(&[], softmax);
        }
        if let Some((least_sum, [sum, clamp, divide])) = self.normalizing() {
            routing = routing.normalized(least_sum);
            self.advance(&[sum, clamp], divide);
        }
        if let Some([scale]) = self.readers()
            && let Node { op: Op::Scale { factor, shift: 0.0 }, inputs: [Some(input), ..], .. } =
                self.graph.nodes[scale]
            && self.is_all(&input)
        {
            routing = routing.scale(factor);
            self.advance(&[], scale);
        }
        routing
    }

    /// The least sum, and the nodes that divide by it.
    fn normalizing(&self) -> Option<(f32, [usize; 3])> {
        let ([sum, divide], nodes) = (self.readers()?, &self.graph.nodes);
        let clamp = self.graph.only_source(divide, 1)?;
        let Op::Apply(Function::Clamp { least, most: f32::INFINITY }) = nodes[clamp].op else {
            return None;
        };
        let ops_fit = [nodes[sum].op, nodes[divide].op]
            == [Op::Reduce(Reduction::Sum), Op::Combine(Operator::Divide)];
        let are_chained = nodes[clamp].inputs[0] == Some(nodes[sum].output)
            && nodes[divide].inputs[1] == Some(nodes[clamp].output);
        let fits = ops_fit
            && are_chained
            && self.graph.only_source(clamp, 0)? == sum
            && self.has_rows(sum, 1)
            && self.has_rows(divide, 2);
        fits.then_some((least, [sum, clamp, divide]))
    }

    fn readers<const N: usize>(&self) -> Option<[usize; N]> {
        self.graph.readers(self.last)?.try_into().ok()
    }

    /// Whether `reader` has so many `inputs`, and takes all the weights as its first, with a row for each token.
    fn has_rows(&self, reader: usize, inputs: usize) -> bool {
        let (given, rest) = self.graph.nodes[reader].inputs.split_at(inputs);
        rest.iter().all(Option::is_none)
            && given[0].is_some_and(|view| view.shape == self.shape && self.is_all(&view))
    }

    fn is_all(&self, view: &View) -> bool {
        let all = self.graph.nodes[self.last].output;
        all.dtype == DType::F32
            && all.is_packed()
            && view.is_same(&all.reshape(view.shape))
            && view.bytes() == all.bytes()
    }

    fn advance(&mut self, past: &[usize], to: usize) {
        self.absorbed.extend([self.last].iter().chain(past));
        self.last = to;
    }
}

/// Each slot's result is multiplied with its weight, and then a token's slots are added up one by one.
fn weighted_sum(graph: &OpGraph, index: usize) -> Option<Absorption> {
    let Node { op: Op::Mul, inputs: [Some(x), Some(weights), ..], output: all, .. } =
        graph.nodes[index]
    else {
        return None;
    };
    let [1, tokens, used @ (2..), _] = x.shape else { return None };
    (weights.shape == [1, tokens, used, 1] && all.dtype == DType::F32).then_some(())?;
    let additions = graph.readers(index).filter(|readers| readers.len() == used - 1)?;
    let slot = |choice: usize| all.narrow(2, choice..choice + 1).transpose(1, 2);

    let mut sum = slot(0);
    for (choice, &addition) in (1..).zip(&additions) {
        let Node { op: Op::Add, inputs: [Some(so_far), Some(next), ..], output, .. } =
            graph.nodes[addition]
        else {
            return None;
        };
        let is_private =
            choice == 1 || graph.only_source(addition, 0) == Some(additions[choice - 2]);
        (so_far.is_same(&sum)
            && next.is_same(&slot(choice))
            && is_private
            && output.dtype == DType::F32)
            .then_some(())?;
        sum = output;
    }
    let (&last, others) = additions.split_last()?;
    let weights = weights.transpose(2, 3).transpose(1, 2);
    let node = Node::new(Op::WeightedSum, &[Some(x), Some(weights)], sum);
    Some(Absorption { absorbed: [&[index], others].concat(), changes: vec![(last, node)] })
}

/// `activation(x · gateᵀ) · (x · upᵀ)`, with the same experts of both.
pub(super) fn gate_and_up(graph: &OpGraph, index: usize) -> Option<Absorption> {
    let Node { op: Op::Activate(activation), inputs, output, .. } = graph.nodes[index] else {
        return None;
    };
    let sources = [graph.only_source(index, 0)?, graph.only_source(index, 1)?];
    let [gate, up] = sources.map(|source| graph.nodes[source]);
    let are_bare = [gate.op, up.op] == [Op::Experts(None); 2] && up.inputs[EXPERT_BIAS].is_none();
    let are_taken_whole = inputs[..2] == [Some(gate.output), Some(up.output)];
    let (Storage::Weight(first), Storage::Weight(second)) =
        (graph.storage(&gate.inputs[0]?), graph.storage(&up.inputs[0]?))
    else {
        return None;
    };
    let mut both = Node { op: Op::Experts(Some(activation)), output, ..gate };
    both.inputs[UP] = up.inputs[0];
    (are_bare
        && are_taken_whole
        && first.is_like(second)
        && gate.inputs[1..EXPERT_BIAS] == up.inputs[1..EXPERT_BIAS])
        .then(|| Absorption { absorbed: sources.into(), changes: vec![(index, both)] })
}
