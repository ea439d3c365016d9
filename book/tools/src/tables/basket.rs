//! The `basket` and `experts` suites.

use anyhow::{Result, bail};

use super::matmul::LLAMA_CPP;
use super::results::Results;
use super::{ratio, table, time};

/// Tokens a second on llama.cpp's CUDA, and on our backend. A run leaves out the cases that it can't finish.
fn rates(results: &Results, case: &str) -> Vec<String> {
    let [Ok(theirs), Ok(ours)] =
        [LLAMA_CPP, "qgemm-ggml"].map(|name| results.get("basket", case, name))
    else {
        return vec!["not measured".into(); 2];
    };
    let speedup = ratio(Some(ours.speedup_over(theirs)));
    vec![
        format!("{:.0}", 1e6 / theirs.microseconds),
        format!("{:.0} ({speedup})", 1e6 / ours.microseconds),
    ]
}

pub fn models(results: &Results) -> Result<String> {
    let models = results.cases("basket").into_iter().filter_map(|case| case.strip_suffix(" pp512"));
    let rows = models.map(|model| {
        let [prompt, generating] =
            ["pp512", "tg128"].map(|task| rates(results, &format!("{model} {task}")));
        Ok([vec![format!("`{model}`")], prompt, generating].concat())
    });
    table(
        "Tokens a second | A prompt of 512, on CUDA | on qgemm | Generating, on CUDA | on qgemm",
        rows,
    )
}

pub fn serving(results: &Results) -> Result<String> {
    let tasks = [
        ("pp512 d=32768", "A prompt of 512, after 32,768 tokens"),
        ("tg d=32768", "Generating, after 32,768 tokens"),
        ("tg d=32768 cache=q8_0", "The same, with a Q8_0 cache"),
        ("serve 4x512", "4 sequences of 512"),
        ("serve 16x512", "16 sequences of 512"),
        ("serve 64x512", "64 sequences of 512"),
        ("serve 4x8192", "4 sequences of 8192"),
    ];
    let rows = tasks.map(|(task, name)| {
        Ok([vec![name.into()], rates(results, &format!("llama-8b-q4_k_m {task}"))].concat())
    });
    table("Tokens a second, `llama-8b-q4_k_m` | llama.cpp's CUDA | llama.cpp on qgemm", rows)
}

pub fn experts(results: &Results) -> Result<String> {
    let mixtures = results.cases("experts").into_iter().filter_map(|case| case.split_once(" m=1 "));
    let rows = mixtures.map(|(format, extents)| {
        let cell = |tokens: u32| {
            let case = format!("{format} m={tokens} {extents}");
            let (ours, theirs) = (
                results.get("experts", &case, "qgemm")?,
                results.get("experts", &case, LLAMA_CPP)?,
            );
            let speedup = ratio(Some(ours.speedup_over(theirs)));
            Ok(format!("{} / {} ({speedup})", time(ours.microseconds), time(theirs.microseconds)))
        };
        let numbers = Vec::from_iter(extents.split([' ', '=']).skip(1).step_by(2));
        let [n, k, experts, used] = numbers[..] else {
            bail!("{extents} are not the extents of a mixture")
        };
        [Ok(format!("{used} of {experts}, {}, {n}×{k}", format.to_uppercase()))]
            .into_iter()
            .chain([1, 16, 512].map(cell))
            .collect()
    });
    table("Experts | 1 token | 16 tokens | 512 tokens", rows)
}
