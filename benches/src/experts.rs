//! The `experts` suite: one product with a stack of experts, in the shapes of the basket's three mixtures.

use std::time::Duration;

use anyhow::{Result, ensure};
use qgemm::gguf::TensorView;
use qgemm::launch::median_time;
use qgemm::reference::Accuracy;
use qgemm::{DType, Device, DeviceSpec, ExpertOptions, Weight};
use workload::{Precision, Rotation, drawn_from, gaussian, real_weights};

use crate::case::{LLAMA_CPP_NMSE, some_tokens};
use crate::llama_cpp::{LlamaCpp, Products};
use crate::report::{LLAMA_CPP, Measurement, Report};

/// The type, `[experts, N, K]`, and how many each token uses.
const MIXTURES: [(DType, [usize; 3], usize); 3] = [
    (DType::Q4_K, [128, 768, 2048], 8),
    (DType::MXFP4, [32, 2880, 2880], 4),
    (DType::Q4_K, [256, 512, 2048], 8),
];

pub fn run(device: &Device, llama_cpp: Option<&LlamaCpp>, report: &mut Report) -> Result<()> {
    let cpu = Device::open(DeviceSpec::Cpu)?;
    for (dtype, shape @ [experts, n, k], used) in MIXTURES {
        let bytes = drawn_from(&real_weights(dtype, [n, k], 1)?, dtype, &shape, 1)?;
        let w = TensorView::new("w", dtype, &shape, &bytes)?;
        let upload = |_| device.upload_weight(w);
        let copies = (0..Rotation::new(bytes.len(), 1).copies)
            .map(upload)
            .collect::<qgemm::Result<Vec<_>>>()?;
        let on_cpu = Weight::raw(cpu.upload_tensor(w)?)?;
        for m in [1, 16, 512] {
            // Each call has choices of its own, or the few experts of one token would stay in the L2 cache.
            let rotation = Rotation { copies: copies.len(), calls: if m == 1 { 256 } else { 32 } };
            let choices =
                (0..rotation.calls).map(|call| random_choices([m, experts, used], call as u64));
            let (x, choices) = (gaussian(m * k, 2)?, choices.collect::<Result<Vec<_>>>()?);
            let products = Products { w, x: &x, choices: &choices, rotation };

            let last = &choices[choices.len() - 1];
            let (few, ids) = (some_tokens(&x, m), some_tokens(last, m));
            let mut expected = cpu.zeros(DType::F32, &[few.len() / k, used, n])?;
            let (few, ids) = (
                cpu.upload(&few, &[few.len() / k, 1, k])?,
                cpu.upload(&ids, &[ids.len() / used, used])?,
            );
            cpu.matmul_experts(&few, &on_cpu, &ids, &mut expected, &ExpertOptions::default())?;
            let in_use = (0..experts as i32).filter(|expert| last.contains(expert)).count();

            let mut record = |implementation, most_nmse, (time, y): (Duration, Vec<f32>)| {
                let series = format!("m={m}");
                let case = format!(
                    "{} {series} n={n} k={k} experts={experts} used={used}",
                    dtype.name().to_lowercase()
                );
                let nmse = Accuracy::of(&some_tokens(&y, m), &expected.to_vec::<f32>()?)?.nmse;
                ensure!(
                    nmse < most_nmse,
                    "{implementation} is wrong on {case}: the NMSE is {nmse:.2e}"
                );
                let bytes = bytes.len() / experts * in_use + size_of::<f32>() * m * (k + used * n);
                report.add(Measurement {
                    suite: "experts",
                    series,
                    case,
                    implementation,
                    time,
                    bytes,
                    flops: 2 * m * used * n * k,
                })
            };
            record("qgemm", Precision::NMSE, time_qgemm(device, &copies, &products)?)?;
            if let Some(llama_cpp) = llama_cpp {
                record(LLAMA_CPP, LLAMA_CPP_NMSE, llama_cpp.time(&products)?)?;
            }
        }
    }
    Ok(())
}

/// For each token, the experts with the best of some random scores.
fn random_choices([tokens, experts, used]: [usize; 3], seed: u64) -> Result<Vec<i32>> {
    let best = |scores: &[f32]| {
        let mut ids = Vec::from_iter(0..experts as i32);
        ids.sort_by(|&a, &b| scores[a as usize].total_cmp(&scores[b as usize]));
        ids.into_iter().take(used)
    };
    Ok(gaussian(tokens * experts, seed)?.chunks(experts).flat_map(best).collect())
}

fn time_qgemm(
    device: &Device,
    copies: &[Weight],
    products: &Products<'_>,
) -> Result<(Duration, Vec<f32>)> {
    let [m, used, n, k] = products.shape();
    let (x, mut y) =
        (device.upload(products.x, &[m, 1, k])?, device.zeros(DType::F32, &[m, used, n])?);
    let ids = products
        .choices
        .iter()
        .map(|ids| device.upload(ids, &[m, used]))
        .collect::<qgemm::Result<Vec<_>>>()?;
    let graph = device.capture(|device| {
        let mut calls = ids.iter().zip(copies.iter().cycle());
        calls.try_for_each(|(ids, w)| {
            device.matmul_experts(&x, w, ids, &mut y, &ExpertOptions::default())
        })
    })?;
    Ok((median_time(|| graph.time())? / ids.len() as u32, y.to_vec()?))
}
