//! Joining a norm or a matmul with the steps that finish its result, which then never goes to memory.

use std::collections::HashMap;

use crate::step::{Op, Origin, Step, View};

/// How far back a step looks for the one that feeds it: a gate's matmul comes before that of `up`.
const REACH: usize = 2;

pub fn fuse(steps: &[Step]) -> Vec<Step> {
    let mut mentions = HashMap::<_, usize>::new();
    for view in steps.iter().flat_map(Step::views) {
        if let Origin::Private(node) = view.origin {
            *mentions.entry(node).or_default() += 1;
        }
    }
    // Once as an output, and once as an input.
    let has_one_reader =
        |view: &View| matches!(view.origin, Origin::Private(node) if mentions[&node] == 2);

    let mut fused: Vec<Step> = Vec::with_capacity(steps.len());
    for step in steps {
        let joined = (fused.len().saturating_sub(REACH)..fused.len()).rev().find_map(|index| {
            let (first, between) = fused[index..].split_first()?;
            let can_wait = has_one_reader(&first.output) && first.is_unaffected_by(between);
            let joined = ways_to_join(first, step).into_iter().flatten();
            joined.filter(|_| can_wait).find(Step::is_possible).map(|joined| (index, joined))
        });
        if let Some((index, _)) = joined {
            fused.remove(index);
        }
        fused.push(joined.map_or(*step, |(_, joined)| joined));
    }
    fused
}

// ANCHOR: join
/// The steps that do what `first` and then `second` do, if the library takes their shapes and places.
fn ways_to_join(first: &Step, second: &Step) -> [Option<Step>; 2] {
    let result = Some(first.output);
    let commutes = matches!(second.op, Op::Add | Op::Mul);
    let other = match second.inputs {
        [x, other, ..] if x == result => other,
        [other, x, ..] if x == result && commutes => other,
        _ => return [None; 2],
    };
    // Both ops apply their optional inputs in order, so one can be added only after those that are there.
    let with = |op, slot: usize| {
        let mut inputs = first.inputs;
        let is_last = inputs[slot..].iter().all(Option::is_none);
        inputs[slot] = other;
        is_last.then_some(Step { op, inputs, output: second.output })
    };
    match (first.op, second.op) {
        (Op::Norm { .. }, Op::Mul) => [with(first.op, 1), None],
        (Op::Norm { .. }, Op::Add) => [with(first.op, 2), None],
        (Op::Matmul(activation), Op::Add) => {
            let can_be_bias = activation.is_none() && other.is_some_and(|other| other.fits_rank(1));
            [with(first.op, 2).filter(|_| can_be_bias), with(first.op, 4)]
        }
        (Op::Matmul(None), Op::Activate(activation)) => {
            [with(Op::Matmul(Some(activation)), 3), None]
        }
        _ => [None; 2],
    }
}
// ANCHOR_END: join
