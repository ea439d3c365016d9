//! The recurrent layers, token by token in f64.

use rayon::prelude::*;

use super::rowwise::Array;
use super::{activate, apply, host_buffer_from};
use crate::{Activation, Function, Result, host_buffer};

/// The outputs `[1, sequences, tokens, channels]` of a convolution, and its new state.
pub fn convolve(
    [state, x, weights]: [&Array; 3],
    activation: Option<Activation>,
) -> Result<[Array; 2]> {
    let ([_, _, tokens, channels], kept) = (x.shape, state.shape[3]);
    let value = |sequence: usize, channel: usize, place: usize| match place.checked_sub(kept) {
        None => state.row([0, sequence, channel])[place],
        Some(token) => x.row([0, sequence, token])[channel],
    };
    let outputs = host_buffer_from(x.values.len(), |i| {
        let (sequence, token, channel) =
            (i / channels / tokens, i / channels % tokens, i % channels);
        let taps = weights.row([0, 0, channel]).iter().enumerate();
        let sum = taps
            .map(|(tap, &weight)| {
                f64::from(weight) * f64::from(value(sequence, channel, token + tap))
            })
            .sum();
        activation.map_or(sum, |activation| activate(activation, sum)) as f32
    })?;
    let new_state = host_buffer_from(state.values.len(), |i| {
        value(i / kept / channels, i / kept % channels, tokens + i % kept)
    })?;
    Ok([Array { shape: x.shape, values: outputs }, Array { shape: state.shape, values: new_state }])
}

/// How a token changes a state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    DeltaNet,
    SelectiveScan,
}

/// The operands of a scan, in any form.
#[derive(Clone, Copy, Debug)]
pub struct Recurrence<T> {
    /// `[sequences, tokens, key heads, columns]`. With fewer sequences, each serves several neighbours.
    pub queries: T,
    /// Of the same shape.
    pub keys: T,
    /// `[sequences, tokens, heads, rows]`.
    pub values: T,
    /// `[sequences, tokens, heads, 1 or columns]`, with 1 in any dimension along which they are the same.
    pub decays: T,
    /// `[sequences, tokens, heads, 1]`.
    pub strengths: T,
    /// `[slots, heads, rows, columns]`: the states before the first token.
    pub states: T,
    /// The slot of each sequence, as I32s. Without them, it has that of its own number.
    pub slots: Option<T>,
}

impl<T> Recurrence<T> {
    /// The same operands, borrowed.
    pub fn as_ref(&self) -> Recurrence<&T> {
        let Self { queries, keys, values, decays, strengths, states, slots } = self;
        Recurrence { queries, keys, values, decays, strengths, states, slots: slots.as_ref() }
    }
}

/// The outputs, in the shape of the values, and the last `snapshots` states as `[snapshots, sequences, heads, rows · columns]`. A
/// sequence that has no slot gets NaNs. With `paces`, a delta net's decays are multiplied by their softplus, and its strengths go through a sigmoid.
pub fn scan(
    rule: Rule,
    given: Recurrence<&Array>,
    paces: Option<&Array>,
    slots: &[Option<usize>],
    snapshots: usize,
) -> Result<[Array; 2]> {
    let Recurrence { queries, keys, values, decays, strengths, states, .. } = given;
    let ([sequences, tokens, heads, rows], [key_sequences, _, key_heads, columns]) =
        (values.shape, keys.shape);
    // For each row of each state: its outputs, and then its snapshots.
    let length = tokens + snapshots * columns;
    let mut results = host_buffer::<f32>(sequences * heads * rows * length)?;
    results.par_chunks_mut(length).enumerate().for_each(|(number, results)| {
        let (sequence, head, row) = (number / rows / heads, number / rows % heads, number % rows);
        let key_head =
            if rule == Rule::DeltaNet { head % key_heads } else { head / (heads / key_heads) };
        let first = |column: usize| {
            slots[sequence].map_or(f32::NAN, |slot| states.row([slot, head, row])[column])
        };
        let mut state = Vec::from_iter((0..columns).map(first).map(f64::from));
        let dot = |state: &[f64], other: &[f32]| {
            state.iter().zip(other).map(|(s, &x)| s * f64::from(x)).sum::<f64>()
        };

        for token in 0..tokens {
            let (at, of_keys) = (
                [sequence, token, head],
                [sequence / (sequences / key_sequences), token, key_head],
            );
            let (key, value, strength) =
                (keys.row(of_keys), f64::from(values.row(at)[row]), strengths.row(at)[0].into());
            let (strength, pace) = match (rule, paces) {
                (Rule::DeltaNet, None) => (strength, 1.0),
                (Rule::DeltaNet, Some(paces)) => (
                    apply(Function::Sigmoid, strength),
                    apply(Function::Softplus, paces.row(at)[0].into()),
                ),
                (Rule::SelectiveScan, _) => (strength, apply(Function::Softplus, strength)),
            };
            for (number, &decay) in state.iter_mut().zip(decays.row(at).iter().cycle()) {
                *number *= (f64::from(decay) * pace).exp();
            }
            let (news, scale) = match rule {
                Rule::DeltaNet => {
                    (strength * (value - dot(&state, key)), (columns as f64).sqrt().recip())
                }
                Rule::SelectiveScan => (pace * value, 1.0),
            };
            state.iter_mut().zip(key).for_each(|(number, &key)| *number += news * f64::from(key));
            results[token] = (scale * dot(&state, queries.row(of_keys))) as f32;
            if let Some(snapshot) = results[tokens..].chunks_mut(columns).nth(tokens - 1 - token) {
                snapshot.iter_mut().zip(&state).for_each(|(place, &number)| *place = number as f32);
            }
        }
    });

    let (of_a_token, all_rows) = (heads * rows, sequences * heads * rows);
    let outputs = host_buffer_from(values.values.len(), |i| {
        let (sequence, token) = (i / of_a_token / tokens, i / of_a_token % tokens);
        results[(sequence * of_a_token + i % of_a_token) * length + token]
    })?;
    let after = host_buffer_from(snapshots * all_rows * columns, |i| {
        let (snapshot, row) = (i / columns / all_rows, i / columns % all_rows);
        results[row * length + tokens + snapshot * columns + i % columns]
    })?;
    let shape = [snapshots, sequences, heads, rows * columns];
    Ok([Array { shape: values.shape, values: outputs }, Array { shape, values: after }])
}
