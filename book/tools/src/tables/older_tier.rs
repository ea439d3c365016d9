//! The figures for prompts, from a run with the kernels of `sm_80`.

use anyhow::Result;

use super::matmul::{CUBLAS, HUMMING, LLAMA_CPP};
use super::operators::PREFILLS;
use super::results::{Results, geometric_mean};
use super::{ratio, table};

pub fn prompts(results: &Results) -> Result<String> {
    let over = |suite: &str, case: &str, [ours, theirs]: [&str; 2]| -> Result<f64> {
        Ok(results.get(suite, case, ours)?.speedup_over(results.get(suite, case, theirs)?))
    };
    let over_cuda = |case: &str| over("basket", case, ["qgemm-ggml", LLAMA_CPP]);
    let matmul = |series: &str, pair| results.speedup("matmul", series, pair);
    let mut rows = Vec::new();
    for (case, tokens, size) in PREFILLS.into_iter().take(4) {
        let speedup = over("attention", case, ["qgemm", "torch-cudnn"])?;
        rows.push((
            format!("Causal attention, {tokens} tokens, heads of {size}"),
            "cuDNN",
            Some(speedup),
        ));
    }
    for tokens in [1, 16, 64, 512, 4096] {
        rows.push((
            format!("Marlin's format, M = {tokens}"),
            "Humming",
            matmul(&format!("w4g128 m={tokens}"), ["qgemm", HUMMING]),
        ));
    }
    for (ours, floats) in [("qgemm-f16", "f16"), ("qgemm", "f32")] {
        rows.push((
            format!("F16 weights, M = 512, {floats} in and out"),
            "cuBLAS",
            matmul("f16 m=512", [ours, CUBLAS]),
        ));
    }
    let prompts = results.cases("basket").into_iter().filter(|case| case.ends_with(" pp512"));
    let speedups = prompts.map(over_cuda).collect::<Result<Vec<_>>>()?;
    for (name, speedup) in [
        ("`llama-8b-q4_0`, a prompt of 512".into(), over_cuda("llama-8b-q4_0 pp512")?),
        (
            format!("The same, over {} models of the basket", speedups.len()),
            geometric_mean(speedups.into_iter()),
        ),
        (
            "`llama-8b-q4_k_m`, after 32,768 tokens".into(),
            over_cuda("llama-8b-q4_k_m pp512 d=32768")?,
        ),
    ] {
        rows.push((name, "llama.cpp's CUDA", Some(speedup)));
    }
    let rows =
        rows.into_iter().map(|(name, peer, speedup)| Ok(vec![name, peer.into(), ratio(speedup)]));
    table("With the kernels of `sm_80` | Peer | Speed, over the peer's", rows)
}
