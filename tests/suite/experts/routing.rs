//! Choosing experts, and adding up their results.

use anyhow::Result;
use approx::assert_relative_eq;
use qgemm::{DType, Device, DeviceSpec, Routing};
use workload::gaussian;

use crate::api::assert_refused;
use crate::oracle::poisoned;

crate::cases! {
    Everywhere: known_weights, the_bias_only_chooses, groups, ties, a_token_of_nans, sums_and_biases, misuse_is_refused;
    Kernels: random_routers;
}

fn route(
    device: &Device,
    logits: &[f32],
    tokens: usize,
    routing: &Routing,
    used: usize,
) -> Result<(Vec<i32>, Vec<f32>)> {
    let [ids, weights] = [DType::I32, DType::F32].map(|dtype| {
        Ok::<_, anyhow::Error>(poisoned(device, dtype, &[tokens, used + 1])?.narrow(1, 0..used)?)
    });
    let (mut ids, mut weights) = (ids?, weights?);
    device.route(
        &device.upload(logits, &[tokens, logits.len() / tokens])?,
        routing,
        &mut ids,
        &mut weights,
    )?;
    Ok((ids.to_vec()?, weights.to_vec()?))
}

fn known_weights(device: &Device) -> Result<()> {
    let logits = [1_f32, 4.0, 2.0, 3.0].map(f32::ln);
    let cases = [
        (Routing::softmax(), [0.4, 0.3]),
        (Routing::softmax().normalized(0.0).scale(7.0), [4.0, 3.0]),
        (Routing::softmax().normalized(2.0), [0.2, 0.15]),
        (Routing::sigmoid(), [0.8, 0.75]),
        (Routing::logits().softmax_of_chosen(), [4.0 / 7.0, 3.0 / 7.0]),
    ];
    for (routing, expected) in cases {
        let (ids, weights) = route(device, &logits, 1, &routing, 2)?;
        assert_eq!(ids, [1, 3]);
        assert_relative_eq!(weights[..], expected, max_relative = 2e-6);
    }
    Ok(())
}

fn the_bias_only_chooses(device: &Device) -> Result<()> {
    let routing = Routing::logits().bias(&device.upload(&[0_f32, 0.0, 1.0], &[3])?);
    assert_eq!(route(device, &[0.5, 0.3, 0.2], 1, &routing, 1)?, (vec![2], vec![0.2]));
    Ok(())
}

/// The best expert of all is alone in its group.
fn groups(device: &Device) -> Result<()> {
    let logits = [9.0, 0.0, 0.0, 5.0, 6.0, 1.0, 4.0, 4.0, 4.0];
    assert_eq!(route(device, &logits, 1, &Routing::logits().groups(3, 1), 3)?.0, [4, 3, 5]);
    assert_eq!(route(device, &logits, 1, &Routing::logits().groups(3, 2), 3)?.0, [0, 4, 3]);
    Ok(())
}

fn ties(device: &Device) -> Result<()> {
    assert_eq!(route(device, &[1.0; 384], 1, &Routing::softmax(), 6)?.0, [0, 1, 2, 3, 4, 5]);
    let one =
        std::array::from_fn::<_, 8, _>(|expert| if expert == 2 { 0.0 } else { f32::NEG_INFINITY });
    assert_eq!(route(device, &one, 1, &Routing::logits(), 3)?.0, [2, 0, 1]);
    assert_eq!(
        route(device, &one, 1, &Routing::softmax(), 3)?,
        (vec![2, 0, 1], vec![1.0, 0.0, 0.0])
    );
    Ok(())
}

fn a_token_of_nans(device: &Device) -> Result<()> {
    let (mut logits, routing) = (gaussian(3 * 8, 1)?, Routing::softmax().normalized(1e-4));
    let (clean_ids, clean_weights) = route(device, &logits, 3, &routing, 2)?;
    logits[8..16].fill(f32::NAN);
    let (ids, weights) = route(device, &logits, 3, &routing, 2)?;
    assert!(ids[2..4] == [0, 1] && weights[2..4].iter().all(|weight| weight.is_nan()));
    assert!(
        [0, 1, 4, 5]
            .iter()
            .all(|&slot| (ids[slot], weights[slot]) == (clean_ids[slot], clean_weights[slot]))
    );
    Ok(())
}

fn random_routers(device: &Device) -> Result<()> {
    let cpu = Device::open(DeviceSpec::Cpu)?;
    for (experts, used, groups) in
        [(8, 8, 1), (60, 4, 1), (256, 8, 8), (512, 40, 32), (1000, 10, 2)]
    {
        let (logits, bias) = (gaussian(5 * experts, 2)?, gaussian(experts, 3)?);
        for scores in
            [Routing::softmax(), Routing::sigmoid(), Routing::logits().softmax_of_chosen()]
        {
            let on = |device: &Device| {
                let routing = scores
                    .clone()
                    .bias(&device.upload(&bias, &[experts])?)
                    .groups(groups, groups.div_ceil(2));
                route(device, &logits, 5, &routing.normalized(1e-4).scale(2.5), used)
            };
            let (found, expected) = (on(device)?, on(&cpu)?);
            assert_eq!(found.0, expected.0, "{scores:?}");
            assert_relative_eq!(found.1[..], expected.1[..], max_relative = 4e-6);
        }
    }
    Ok(())
}

fn sums_and_biases(device: &Device) -> Result<()> {
    let ([tokens, used, n], whole_numbers) =
        ([3, 10, 300], |count, period| Vec::from_iter((0..count).map(|i| (i % period) as f32)));
    let (values, biases, weights) = (
        whole_numbers(tokens * used * n, 11),
        whole_numbers(4 * n, 7),
        whole_numbers(tokens * used, 3),
    );
    let ids = Vec::from_iter((0..tokens * used).map(|slot| (slot % 5) as i32 - 1));
    let (mut x, mut y) = (
        device.upload(&values, &[tokens, used, n])?,
        device.upload(&vec![0.5_f32; tokens * n], &[tokens, n])?,
    );
    device.add_expert_biases(
        &x.clone(),
        &device.upload(&biases, &[4, n])?,
        &device.upload(&ids, &[tokens, used])?,
        &mut x,
    )?;
    device.weighted_sum(
        &x,
        &device.upload(&weights, &[tokens, used])?,
        Some(&y.clone()),
        &mut y,
    )?;

    let term = |slot: usize, column: usize| {
        weights[slot]
            * (values[slot * n + column]
                + usize::try_from(ids[slot]).map_or(0.0, |id| biases[id * n + column]))
    };
    let expected = (0..tokens * n)
        .map(|i| 0.5 + (0..used).map(|choice| term(i / n * used + choice, i % n)).sum::<f32>());
    assert_eq!(y.to_vec::<f32>()?, Vec::from_iter(expected));
    Ok(())
}

fn misuse_is_refused(device: &Device) -> Result<()> {
    let refusal = |routing: Routing, used| {
        route(device, &[0.0; 8], 1, &routing, used).map_err(|error| error.downcast().unwrap())
    };
    assert_refused(refusal(Routing::softmax(), 9), "can't choose 9 of 8 experts");
    assert_refused(refusal(Routing::softmax().groups(3, 1), 1), "3 equal groups of 8 experts");
    assert_refused(refusal(Routing::softmax().groups(4, 1), 3), "can't choose 3 of 2 experts");
    Ok(())
}
