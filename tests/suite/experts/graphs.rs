//! A layer of experts, listed op by op as llama.cpp lists it, takes few launches and gives what the ops give.

use anyhow::{Context, Result, ensure};
use qgemm::gguf::TensorView;
use qgemm::op_graph::{Node, Op, OpGraph, View};
use qgemm::{Activation, DType, Device, Function, Operator, Order, Reduction, Tensor};
use workload::{gaussian, real_weights};

use crate::decoding::{compare, compute};

crate::cases! {
    Kernels: four_launches, what_is_read_from_outside_is_written, a_shared_expert_is_weighed_and_added_at_once;
}

const EXPERTS: usize = 8;
const USED: usize = 3;
const WIDTH: usize = 64;
const SOFTMAX: Op = Op::Softmax { scale: 1.0, max_bias: 0.0 };

#[derive(Clone, Copy, Debug, PartialEq)]
enum Router {
    /// Qwen's.
    Softmax,
    /// DeepSeek's, with a bias and a scale.
    Sigmoid,
    /// That of gpt-oss.
    SoftmaxOfChosen,
}

/// The residual stream, and a copy of the scores if those `are_wanted`.
fn layer(
    device: &Device,
    router: Router,
    tokens: usize,
    are_wanted: bool,
) -> Result<(OpGraph, [Tensor; 2])> {
    let (mut graph, mut seed) = (OpGraph::default(), 0);
    let mut random = |shape: &[usize]| {
        seed += 1;
        Ok::<_, anyhow::Error>(device.upload(&gaussian(shape.iter().product(), seed)?, shape)?)
    };
    let (stream, seen) = (random(&[tokens, WIDTH])?, random(&[tokens, EXPERTS])?);
    let given = [
        random(&[tokens, EXPERTS])?,
        random(&[EXPERTS])?,
        random(&[tokens, 1, WIDTH])?,
        random(&[EXPERTS, WIDTH])?,
    ];
    let [logits, bias, x, biases] = given.map(|tensor| graph.pin(&tensor));
    let apply = |graph: &mut OpGraph, op, x: View| compute(graph, op, &[Some(x)], x.shape);

    let scores = match router {
        Router::Softmax => apply(&mut graph, SOFTMAX, logits),
        Router::Sigmoid => apply(&mut graph, Op::Apply(Function::Sigmoid), logits),
        Router::SoftmaxOfChosen => logits,
    };
    let for_choosing = if router == Router::Sigmoid { graph.add(scores, bias) } else { scores };
    let order = graph.movable(DType::I32, scores.shape);
    graph.push(Node::new(Op::Argsort(Order::Descending), &[Some(for_choosing)], order));
    let ids = order.narrow(3, 0..USED);
    let chosen = graph.get_rows(scores.reshape([1, tokens, EXPERTS, 1]), ids).reshape(ids.shape);
    let mut weights = if router == Router::SoftmaxOfChosen {
        apply(&mut graph, SOFTMAX, chosen)
    } else {
        let sum =
            compute(&mut graph, Op::Reduce(Reduction::Sum), &[Some(chosen)], [1, 1, tokens, 1]);
        let sum =
            apply(&mut graph, Op::Apply(Function::Clamp { least: 6e-5, most: f32::INFINITY }), sum);
        compute(&mut graph, Op::Combine(Operator::Divide), &[Some(chosen), Some(sum)], chosen.shape)
    }
    .reshape([1, tokens, USED, 1]);
    if router == Router::Sigmoid {
        weights = apply(&mut graph, Op::Scale { factor: 2.5, shift: 0.0 }, weights);
    }

    let of_slots = [1, tokens, USED, WIDTH];
    let multiply = |graph: &mut OpGraph, x: View, seed| -> Result<View> {
        let bytes = real_weights(DType::Q4_0, [EXPERTS * WIDTH, WIDTH], seed)?;
        let w = graph.weight(&device.upload_weight(TensorView::new(
            "w",
            DType::Q4_0,
            &[EXPERTS, WIDTH, WIDTH],
            &bytes,
        )?)?);
        Ok(compute(graph, Op::Experts(None), &[Some(w), Some(x), Some(ids)], of_slots))
    };
    let (gate, up) = (multiply(&mut graph, x, 1)?, multiply(&mut graph, x, 2)?);
    let hidden =
        compute(&mut graph, Op::Activate(Activation::Silu), &[Some(gate), Some(up)], of_slots);
    let down = multiply(&mut graph, hidden, 3)?;
    let down =
        compute(&mut graph, Op::AddExpertBiases, &[Some(down), Some(biases), Some(ids)], of_slots);
    let weighted = graph.mul(down, weights);
    let slots = (0..USED).map(|choice| weighted.narrow(2, choice..choice + 1).transpose(1, 2));
    let sum = slots.reduce(|sum, slot| graph.add(sum, slot)).context("a slot")?;
    let [residual, copy] = [&stream, &seen].map(|tensor| graph.pin(tensor));
    graph.add_to(residual, sum);
    if are_wanted {
        graph.copy(scores, copy);
    }
    Ok((graph, [stream, seen]))
}

/// Routing, gate and up, down, and the sum. Many tokens add the sorting and the packing of each product.
fn four_launches(device: &Device) -> Result<()> {
    for router in [Router::Softmax, Router::Sigmoid, Router::SoftmaxOfChosen] {
        for (tokens, expected) in [(1, 4), (3, 4), (20, 9)] {
            let launches = compare(device, || layer(device, router, tokens, false))
                .with_context(|| format!("{router:?}"))?;
            ensure!(
                launches == expected,
                "{router:?} takes {launches} launches for {tokens} tokens"
            );
        }
    }
    Ok(())
}

fn what_is_read_from_outside_is_written(device: &Device) -> Result<()> {
    assert_eq!(compare(device, || layer(device, Router::Softmax, 2, true))?, 6);
    Ok(())
}

fn a_shared_expert_is_weighed_and_added_at_once(device: &Device) -> Result<()> {
    let launches = compare(device, || {
        let (mut graph, stream) =
            (OpGraph::default(), device.upload(&gaussian(3 * WIDTH, 1)?, &[3, WIDTH])?);
        let given = [
            device.upload(&gaussian(3 * WIDTH, 2)?, &[3, WIDTH])?,
            device.upload(&[0.5_f32, -2.0, 7.0], &[3, 1])?,
        ];
        let [result, weights, residual] =
            [&given[0], &given[1], &stream].map(|tensor| graph.pin(tensor));
        let weighted = graph.mul(result, weights);
        graph.add_to(residual, weighted);
        Ok((graph, [stream]))
    })?;
    assert_eq!(launches, 1);
    Ok(())
}
