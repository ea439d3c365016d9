//! The short convolution and the scans.

use anyhow::{Context, Result, ensure};
use approx::assert_relative_eq;
use qgemm::op_graph::{Node, Op, OpGraph, View};
use qgemm::reference::Accuracy;
use qgemm::{
    Activation, Convolution, DType, Device, DeviceSpec, Function, Recurrence, Tensor, Tier,
};
use workload::gaussian;

use crate::api::assert_refused;
use crate::decoding::{compare, compute};
use crate::oracle::{poisoned, private};

crate::cases! {
    Everywhere: the_state_goes_to_its_slot, known_scans, a_text_in_pieces, decays_that_vanish, a_slot_that_is_not_there, misuse_is_refused;
    Kernels: random_convolutions, random_scans, prompts_in_chunks, a_delta_layer_takes_few_launches, a_convolution_is_one_launch;
}

fn random(
    device: &Device,
    shape: &[usize],
    seed: u64,
    change: impl Fn(f32) -> f32,
) -> Result<Tensor> {
    let values = gaussian(shape.iter().product(), seed)?;
    Ok(device.upload(&Vec::from_iter(values.into_iter().map(change)), shape)?)
}

fn check_close(found: &Tensor, expected: &Tensor) -> Result<()> {
    let (found, expected) = (found.to_vec::<f32>()?, expected.to_vec::<f32>()?);
    let (nmse, largest) = (
        Accuracy::of(&found, &expected)?.nmse,
        expected.iter().fold(0.0, |most, x| x.abs().max(most)),
    );
    ensure!(nmse < 1e-10, "the NMSE is {nmse:e}");
    ensure!(
        found
            .iter()
            .zip(&expected)
            .all(|(found, expected)| (found - expected).abs() <= 1e-5 * largest),
        "a value strays"
    );
    Ok(())
}

fn the_state_goes_to_its_slot(device: &Device) -> Result<()> {
    let (slots, mut y) = (
        device.upload(&[1_f32, 2.0, 3.0, 0.0, 0.0, 0.0], &[2, 1, 3])?,
        poisoned(device, DType::F32, &[1, 1])?,
    );
    let (x, convolution) = (
        device.upload(&[4_f32], &[1, 1])?,
        Convolution::new(&device.upload(&[1_f32; 4], &[1, 4])?),
    );
    device.convolve(
        &x,
        &convolution,
        &slots.narrow(0, 0..1)?,
        &mut y,
        Some(&mut slots.narrow(0, 1..2)?),
    )?;
    assert_eq!(
        (y.to_vec::<f32>()?, slots.to_vec::<f32>()?),
        (vec![10.0], vec![1.0, 2.0, 3.0, 2.0, 3.0, 4.0])
    );
    Ok(())
}

fn random_convolutions(device: &Device) -> Result<()> {
    for [sequences, tokens, channels, width] in
        [[1, 1, 300, 4], [3, 2, 5, 4], [2, 9, 130, 9], [1, 17, 3, 2], [1, 3, 2, 1]]
    {
        let on = |device: &Device| -> Result<_> {
            let x = random(device, &[sequences, channels, tokens], 1, |x| x)?.transpose(1, 2)?;
            let state = random(device, &[sequences, channels, width - 1], 2, |x| x)?;
            let convolution = Convolution::new(&random(device, &[channels, width], 3, |x| x)?)
                .activation(Activation::Silu);
            let (mut y, mut new_state) = (
                poisoned(device, DType::F32, x.shape())?,
                poisoned(device, DType::F32, state.shape())?,
            );
            device.convolve(&x, &convolution, &state, &mut y, Some(&mut new_state))?;
            Ok((y, new_state.to_vec::<f32>()?))
        };
        let (found, expected) = (on(device)?, on(&Device::open(DeviceSpec::Cpu)?)?);
        check_close(&found.0, &expected.0)?;
        assert_eq!(found.1, expected.1);
    }
    Ok(())
}

/// As llama.cpp lists it: the state and the tokens are joined, the last few are saved, and SiLU follows.
fn a_convolution_is_one_launch(device: &Device) -> Result<()> {
    for [sequences, tokens, channels] in [[1, 1, 40], [2, 5, 40]] {
        let launches = compare(device, || {
            let (mut graph, length) = (OpGraph::default(), 3 + tokens);
            let given = [
                [sequences, channels, 3],
                [sequences, tokens, channels],
                [1, channels, 4],
                [1, sequences + 1, channels * 3],
            ];
            let [state, x, weights, cells] =
                given.map(|shape| random(device, &shape, shape[2] as u64, |x| x));
            let (x, cells) = (x?, cells?);
            let y = poisoned(device, DType::F32, x.shape())?;
            let [state, x, weights, saved, output] =
                [&state?, &x, &weights?, &cells, &y].map(|tensor| graph.pin(tensor));
            let line = compute(
                &mut graph,
                Op::Concat(3),
                &[Some(state), Some(x.transpose(2, 3))],
                [1, sequences, channels, length],
            );
            graph.copy(line.narrow(3, tokens..length), saved.narrow(2, 1..sequences + 1));
            let inputs = [line.narrow(3, 3..length).transpose(2, 3), weights, line.narrow(3, 0..3)]
                .map(Some);
            let sums = compute(&mut graph, Op::Convolve(None), &inputs, x.shape);
            let activated = graph.activate(Activation::Silu, sums);
            graph.copy(activated, output);
            Ok((graph, [y, cells]))
        })?;
        assert_eq!(launches, 1);
    }
    Ok(())
}

type Scan = fn(&Device, Recurrence<&Tensor>, &mut Tensor, &mut Tensor) -> qgemm::Result<()>;
const SCANS: [Scan; 2] = [Device::delta_net, Device::selective_scan];

/// Keys of about unit length, decays under zero, and strengths between 0 and 1.
fn text(
    device: &Device,
    [sequences, tokens, heads, rows]: [usize; 4],
    [key_heads, columns, decays]: [usize; 3],
) -> Result<Recurrence<Tensor>> {
    let of_keys = [sequences, tokens, key_heads, columns];
    Ok(Recurrence {
        queries: random(device, &of_keys, 1, |x| x)?,
        keys: random(device, &of_keys, 2, |x| 0.8 * x / (columns as f32).sqrt())?,
        values: random(device, &[sequences, tokens, heads, rows], 3, |x| x)?,
        decays: random(device, &[sequences, tokens, heads, decays], 4, |x| -0.2 * x.abs())?,
        strengths: random(device, &[sequences, tokens, heads, 1], 5, |x| 1.0 / (1.0 + x.exp()))?,
        states: random(device, &[sequences, heads, rows, columns], 6, |x| x)?,
        slots: None,
    })
}

/// The outputs, and so many snapshots of the states.
fn run(
    device: &Device,
    scan: Scan,
    text: &Recurrence<Tensor>,
    snapshots: usize,
) -> Result<[Tensor; 2]> {
    let (of_values, of_states) = (text.values.shape(), text.states.shape());
    let mut y = poisoned(device, DType::F32, of_values)?;
    let mut states = poisoned(
        device,
        DType::F32,
        &[snapshots, of_values[0], of_states[1], of_states[2] * of_states[3]],
    )?;
    scan(device, text.as_ref(), &mut y, &mut states)?;
    Ok([y, states])
}

/// One row of two columns, whose state is halved.
fn known_scans(device: &Device) -> Result<()> {
    let new = |values: &[f32]| device.upload(values, &[1, 1, 1, values.len()]);
    let text = |decay: f32, strength: f32| -> Result<_> {
        let (queries, keys, values, states) =
            (new(&[1.0, 1.0])?, new(&[1.0, 0.0])?, new(&[5.0])?, new(&[2.0, 4.0])?);
        Ok(Recurrence {
            queries,
            keys,
            values,
            decays: new(&[decay])?,
            strengths: new(&[strength])?,
            states,
            slots: None,
        })
    };
    let whose_softplus_is_two = 2_f32.exp_m1().ln();
    let cases = [
        (text(0.5_f32.ln(), 0.5)?, [5.0 / 2_f32.sqrt(), 3.0, 2.0]),
        (text(0.5_f32.ln() / 2.0, whose_softplus_is_two)?, [13.0, 11.0, 2.0]),
    ];
    for (scan, (text, expected)) in SCANS.into_iter().zip(cases) {
        let [y, states] = run(device, scan, &text, 1)?;
        assert_relative_eq!(
            [y.to_vec::<f32>()?, states.to_vec()?].concat()[..],
            expected,
            max_relative = 2e-6
        );
    }
    Ok(())
}

/// Compares a `scan` with the reference, on a text whose sequences have their slots in reverse.
fn check_scan(
    device: &Device,
    scan: Scan,
    snapshots: usize,
    text_on: impl Fn(&Device) -> Result<Recurrence<Tensor>>,
) -> Result<()> {
    let on = |device: &Device| {
        let mut text = text_on(device)?;
        let sequences = text.values.shape()[0];
        let slots = Vec::from_iter((0..sequences as i32).rev());
        text.slots = Some(device.upload(&slots, &[sequences])?);
        run(device, scan, &text, snapshots)
    };
    let (found, expected) = (on(device)?, on(&Device::open(DeviceSpec::Cpu)?)?);
    (0..2).try_for_each(|i| check_close(&found[i], &expected[i]))
}

fn random_scans(device: &Device) -> Result<()> {
    let cases = [
        ([1, 3, 4, 128], [2, 128, 1]),
        ([2, 5, 2, 16], [2, 16, 16]),
        ([3, 4, 6, 5], [3, 37, 37]),
        ([2, 7, 70, 1], [1, 16, 16]),
        ([1, 2, 1, 3], [1, 512, 1]),
    ];
    for ((of_values, of_keys), scan) in
        cases.into_iter().flat_map(|case| SCANS.map(|scan| (case, scan)))
    {
        check_scan(device, scan, 2, |device| text(device, of_values, of_keys))
            .with_context(|| format!("{of_values:?}"))?;
    }
    Ok(())
}

/// The keys of a real text are much alike, which is when a chunk's tokens have the most to settle.
fn prompts_in_chunks(device: &Device) -> Result<()> {
    let long = if crate::is_fast(device) { 4096 } else { 100 };
    for (of_values, [key_heads, columns]) in
        [([1, 37, 2, 128], [1, 128]), ([2, 16, 4, 70], [2, 36]), ([1, long, 1, 16], [1, 64])]
    {
        let alike = |device: &Device| {
            let mut text = text(device, of_values, [key_heads, columns, 1])?;
            text.keys = random(device, text.keys.shape(), 7, |x| {
                (0.9 + 0.3 * x) / (columns as f32).sqrt()
            })?;
            text.decays = random(device, text.decays.shape(), 8, |x| -1e-3 * x.abs())?;
            Ok(text)
        };
        check_scan(device, Device::delta_net, 1, alike)
            .with_context(|| format!("{of_values:?}"))?;
    }
    Ok(())
}

/// As llama.cpp lists Qwen 3.5's: the state is looked up and saved again, and queries, keys and gates each have ops of their own.
fn a_delta_layer_takes_few_launches(device: &Device) -> Result<()> {
    const HEADS: usize = 2;
    const SIZE: usize = 16;
    let has_chunks = device.info().tier >= Some(Tier::Sm80);
    // One sequence could read the slot that another writes, so several keep one of the two copies.
    for (sequences, tokens, expected) in
        [(1, 1, 2), (2, 3, 3), (1, 20, 2 + usize::from(has_chunks))]
    {
        let launches = compare(device, || {
            let (mut graph, length) = (OpGraph::default(), HEADS * SIZE * SIZE);
            let cache = random(device, &[3, length], 1, |x| x)?;
            let y = poisoned(device, DType::F32, &[sequences, tokens, HEADS, SIZE])?;
            let given = [
                random(device, &[sequences, tokens, 3 * HEADS, SIZE], 2, |x| x)?,
                random(device, &[sequences, tokens, HEADS], 3, |x| x)?,
                random(device, &[HEADS], 4, |x| -x.abs())?,
                random(device, &[sequences, tokens, HEADS, 1], 5, |x| x)?,
                device.upload(&[1, 0][..sequences], &[sequences])?,
            ];
            let [convolved, paces, rates, strengths, slots] =
                given.map(|tensor| graph.pin(&tensor));
            let [cells, output] = [&cache, &y].map(|tensor| graph.pin(tensor));

            let states = graph.get_rows(cells, slots).reshape([sequences, HEADS, SIZE, SIZE]);
            let mut unary = |op, x: View| compute(&mut graph, op, &[Some(x)], x.shape);
            let [queries, keys, values] =
                [0, 1, 2].map(|part| convolved.narrow(2, part * HEADS..(part + 1) * HEADS));
            let [queries, keys] = [queries, keys].map(|x| {
                let normed = unary(Op::Norm { centres: false, epsilon: 0.1 }, x);
                unary(Op::Scale { factor: 0.25, shift: 0.0 }, normed)
            });
            let paces = unary(Op::Apply(Function::Softplus), paces);
            let strengths = unary(Op::Apply(Function::Sigmoid), strengths);
            let decays = graph.mul(paces, rates).reshape(strengths.shape);
            let new_states = graph.movable(DType::F32, [1, sequences, HEADS, SIZE * SIZE]);
            let inputs = [queries, keys, values, decays, strengths, states].map(Some);
            graph.push(Node {
                second_output: Some(new_states),
                ..Node::new(Op::DeltaNet, &inputs, output)
            });
            graph
                .copy(new_states.reshape([1, 1, sequences, length]), cells.narrow(2, 0..sequences));
            Ok((graph, [y, cache]))
        })?;
        assert_eq!(launches, expected, "{sequences} sequences of {tokens}");
    }
    Ok(())
}

/// Each piece goes on from the state that the one before has left in its place.
fn a_text_in_pieces(device: &Device) -> Result<()> {
    for (tokens, scan) in
        [1, 31, 33, 65].into_iter().flat_map(|tokens| SCANS.map(|scan| (tokens, scan)))
    {
        let whole = text(device, [1, tokens, 2, 8], [1, 32, 1])?;
        let [expected, last] = run(device, scan, &whole, 1)?;
        let (y, mut states) =
            (poisoned(device, DType::F32, expected.shape())?, whole.states.reshape(last.shape())?);
        for cut in [0, 1, 32.min(tokens), tokens].windows(2) {
            let part = |tensor: &Tensor| tensor.narrow(1, cut[0]..cut[1]);
            let (queries, keys, values) =
                (part(&whole.queries)?, part(&whole.keys)?, part(&whole.values)?);
            let piece = Recurrence {
                queries,
                keys,
                values,
                decays: part(&whole.decays)?,
                strengths: part(&whole.strengths)?,
                ..whole.clone()
            };
            scan(device, piece.as_ref(), &mut part(&y)?, &mut states)?;
        }
        check_close(&y, &expected)
            .and_then(|()| check_close(&states, &last))
            .with_context(|| format!("{tokens} tokens"))?;
    }
    Ok(())
}

fn decays_that_vanish(device: &Device) -> Result<()> {
    let one_infinite =
        Vec::from_iter((0..64).map(|token| if token == 20 { f32::NEG_INFINITY } else { -0.1 }));
    for decays in [vec![1e-12_f32.ln(); 64], one_infinite] {
        let on = |device: &Device| {
            let text = Recurrence {
                decays: device.upload(&decays, &[1, 64, 1, 1])?,
                ..text(device, [1, 64, 1, 4], [1, 16, 1])?
            };
            run(device, Device::delta_net, &text, 1)
        };
        let (found, expected) = (on(device)?, on(&Device::open(DeviceSpec::Cpu)?)?);
        ensure!(found[0].to_vec::<f32>()?.iter().all(|value| value.is_finite()));
        (0..2).try_for_each(|i| check_close(&found[i], &expected[i]))?;
    }
    Ok(())
}

fn a_slot_that_is_not_there(device: &Device) -> Result<()> {
    let device = &private(device)?;
    let text = Recurrence {
        slots: Some(device.upload(&[1, 2], &[2])?),
        ..text(device, [2, 1, 1, 2], [1, 4, 1])?
    };
    let [y, _] = run(device, Device::selective_scan, &text, 1)?;
    assert_refused(device.synchronize(), "row 2 of a table of 2 rows");
    assert_eq!(
        Vec::from_iter(y.to_vec::<f32>()?.iter().map(|y| y.is_nan())),
        [false, false, true, true]
    );
    Ok(())
}

fn misuse_is_refused(device: &Device) -> Result<()> {
    let refusal = |text: Recurrence<Tensor>| {
        run(device, Device::delta_net, &text, 1).map_err(|error| error.downcast().unwrap())
    };
    let good = text(device, [1, 2, 3, 4], [1, 8, 1])?;
    assert_refused(refusal(text(device, [1, 2, 3, 4], [2, 8, 1])?), "can't share keys");
    assert_refused(refusal(text(device, [1, 1, 1, 1], [1, 513, 1])?), "1 to 512 values");
    assert_refused(
        refusal(Recurrence { decays: good.values.clone(), ..good.clone() }),
        "the decays must have shape [2, 3, 8]",
    );

    let (x, state) = (device.zeros(DType::F32, &[2, 5])?, device.zeros(DType::F32, &[5, 3])?);
    let (convolution, y) = (
        Convolution::new(&device.zeros(DType::F32, &[5, 4])?),
        &mut device.zeros(DType::F32, &[2, 5])?,
    );
    assert_refused(
        device.convolve(&x, &convolution, &x, y, None),
        "the state must have shape [5, 3]",
    );
    assert_refused(
        device.convolve(&x, &convolution, &state, y, Some(&mut state.clone())),
        "overlaps",
    );
    Ok(())
}
