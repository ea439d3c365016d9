//! Joining steps that work side by side on one token, whose launches cost more than their work.
//!
//! llama.cpp puts the weights of Q, K and V one behind the other, so together they are one matrix. Its
//! outputs must be neighbours too, and so they move from ggml's memory to an arena. That in turn makes Q
//! and K one input of RoPE.

use std::ops::Range;

use crate::memory::{ALIGNMENT, Memory};
use crate::step::{Op, Origin, Step, View};

/// How far ahead a step looks for its neighbours.
const REACH: usize = 6;

/// `arena` is memory that nothing else uses while the steps run.
pub fn merge(mut steps: Vec<Step>, memory: &Memory, mut arena: Range<usize>) -> Vec<Step> {
    let mut first = 0;
    while first < steps.len() {
        let (mut joined, mut members) = (steps[first], vec![first]);
        joined.output.address = arena.start;
        while let Some((index, wider)) = next_neighbour(&steps, first, &joined, memory)
            && wider.output.bytes().end <= arena.end
        {
            members.push(index);
            joined = wider;
        }
        if members.len() > 1 {
            for &member in &members {
                let output = steps[member].output;
                relocate(&mut steps, output, arena.start);
                arena.start += output.bytes().len();
            }
            arena.start = arena.start.next_multiple_of(ALIGNMENT);
            steps[first] = joined;
            members.sort_unstable();
            members.drain(1..).rev().for_each(|member| _ = steps.remove(member));
        }
        first += 1;
    }
    steps
}

/// A later step that continues `joined` and can run in the place of `first`, and the two as one.
fn next_neighbour(
    steps: &[Step],
    first: usize,
    joined: &Step,
    memory: &Memory,
) -> Option<(usize, Step)> {
    (first + 1..steps.len().min(first + 1 + REACH)).find_map(|index| {
        let wider = side_by_side(joined, &steps[index])?;
        let is_one_weight = !wider.reads_a_weight() || memory.weight(&wider.inputs[0]?).is_ok();
        (is_one_weight && steps[index].is_unaffected_by(&steps[first..index]))
            .then_some((index, wider))
    })
}

fn side_by_side(first: &Step, second: &Step) -> Option<Step> {
    // The inputs that are laid end to end, and their ranks. The others must be the same.
    let (spliced, output_rank): (&[_], _) = match (first.op, first.inputs) {
        (Op::Matmul(_), [_, _, _, None, None, _]) => (&[(0, 2), (2, 1)], 1),
        (Op::Rope(_), _) => (&[(0, 2)], 2),
        _ => return None,
    };
    let mut inputs = first.inputs;
    for (slot, input) in inputs.iter_mut().enumerate() {
        match (spliced.iter().find(|&&(spliced, _)| spliced == slot), *input, second.inputs[slot]) {
            (Some(&(_, rank)), Some(ours), Some(theirs)) => {
                *input = Some(splice(ours, theirs, rank)?)
            }
            (_, ours, theirs) => (ours == theirs).then_some(())?,
        }
    }
    let behind = View { address: first.output.bytes().end, ..second.output };
    let output = splice(first.output, behind, output_rank)?;
    (can_move_output(first) && can_move_output(second) && first.op == second.op).then_some(Step {
        op: first.op,
        inputs,
        output,
    })
}

/// One that works in place can't: its memory is that of an earlier step.
fn can_move_output(step: &Step) -> bool {
    let origin = step.output.origin;
    matches!(origin, Origin::Private(_))
        && step.inputs.iter().flatten().all(|input| input.origin != origin)
}

/// The two as one, if they have this `rank` and the second continues the first's slowest dimension.
fn splice(first: View, second: View, rank: usize) -> Option<View> {
    let (slowest, mut shape) = (4 - rank, first.shape);
    shape[slowest] += second.shape[slowest];
    let are_alike = first.dtype == second.dtype
        && first.shape[slowest + 1..] == second.shape[slowest + 1..]
        && [first, second].iter().all(|view| view.fits_rank(rank) && view.is_packed());
    (are_alike && first.bytes().end == second.address)
        .then(|| View::packed(first.dtype, shape, first.address, first.origin))
}

/// Moves a private `output`, and every view of it, to `address`.
fn relocate(steps: &mut [Step], output: View, address: usize) {
    let views = steps
        .iter_mut()
        .flat_map(|step| step.inputs.iter_mut().flatten().chain([&mut step.output]));
    for view in views.filter(|view| view.origin == output.origin) {
        view.address = view.address - output.address + address;
    }
}
