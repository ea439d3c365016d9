//! The `matmul` suite.

use anyhow::Result;

use super::results::{Results, shape_headings};
use super::{ratio, table, time};

const SUITE: &str = "matmul";
pub const LLAMA_CPP: &str = "llama.cpp";
pub const HUMMING: &str = "humming";
pub const CUBLAS: &str = "cublas-f16";
const TOKENS: [u32; 6] = [1, 4, 16, 64, 512, 4096];

fn series(format: &str, tokens: u32) -> String {
    format!("{} m={tokens}", format.to_lowercase())
}

/// Each batch that a format was measured at, with its series.
fn batches(results: &Results, format: &str) -> Vec<(u32, String)> {
    let all = TOKENS.map(|tokens| (tokens, series(format, tokens)));
    all.into_iter().filter(|(_, series)| results.shapes(SUITE, series, "qgemm").is_ok()).collect()
}

/// For each shape, `ours / theirs`; or only ours, if the peer wasn't measured.
fn times(results: &Results, series: &str, [ours, theirs]: [&str; 2]) -> Result<Vec<String>> {
    let theirs = results.shapes(SUITE, series, theirs).unwrap_or_default();
    let cells = results.shapes(SUITE, series, ours)?.into_iter().enumerate().map(|(i, ours)| {
        let both = [Some(&ours), theirs.get(i)].into_iter().flatten();
        Vec::from_iter(both.map(|row| time(row.microseconds))).join(" / ")
    });
    Ok(cells.collect())
}

/// The `labels`, the times of the first pair, and the speed-up of each pair.
fn row(
    results: &Results,
    labels: &[String],
    series: &str,
    pairs: &[[&str; 2]],
) -> Result<Vec<String>> {
    let speedups = pairs.iter().map(|&pair| ratio(results.speedup(SUITE, series, pair)));
    Ok([labels, &times(results, series, pairs[0])?, &Vec::from_iter(speedups)].concat())
}

pub fn headline(results: &Results) -> Result<String> {
    let formats = ["Q4_0", "Q8_0", "Q4_K", "Q6_K"];
    let rows = [1, 16, 64, 512].map(|tokens| {
        let speedup =
            |format| results.speedup(SUITE, &series(format, tokens), ["qgemm", LLAMA_CPP]);
        let marlin = results.speedup(SUITE, &series("w4g128", tokens), ["qgemm", "marlin"]);
        let ratios = formats.map(speedup).into_iter().chain([marlin]).map(ratio);
        Ok([tokens.to_string()].into_iter().chain(ratios).collect())
    });
    table(&format!("Tokens | {} | Marlin's format", formats.join(" | ")), rows)
}

pub fn quantized(results: &Results) -> Result<String> {
    let formats = [
        "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ2_S", "IQ3_S",
        "IQ4_XS", "MXFP4",
    ];
    let pairs = [["qgemm", LLAMA_CPP], ["qgemm-raw", LLAMA_CPP]];
    let rows = formats.into_iter().flat_map(|format| {
        batches(results, format).into_iter().map(move |(tokens, series)| {
            row(results, &[format.into(), tokens.to_string()], &series, &pairs)
        })
    });
    table(&format!("Weights | M | {} | Repacked | Raw", shape_headings()), rows)
}

/// The formats that have only a GEMV of their own, and that llama.cpp's CUDA takes too.
pub fn rare(results: &Results) -> Result<String> {
    let formats = [
        "Q1_0", "Q2_0", "Q2_K", "IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ4_NL", "NVFP4",
    ];
    let rows = [1, 512].map(|tokens| {
        let speedup =
            |format| ratio(results.speedup(SUITE, &series(format, tokens), ["qgemm", LLAMA_CPP]));
        Ok([tokens.to_string()].into_iter().chain(formats.map(speedup)).collect())
    });
    table(&format!("M | {}", formats.join(" | ")), rows)
}

/// A row for each batch of one format.
fn by_batch(
    results: &Results,
    format: &str,
    speedups: &str,
    pairs: &[[&str; 2]],
) -> Result<String> {
    let rows = batches(results, format).into_iter();
    let rows = rows.map(|(tokens, series)| row(results, &[tokens.to_string()], &series, pairs));
    table(&format!("M | {} | {speedups}", shape_headings()), rows)
}

pub fn marlin(results: &Results) -> Result<String> {
    let pairs = [["qgemm", "marlin"], ["qgemm", HUMMING], ["qgemm", CUBLAS]];
    by_batch(results, "w4g128", "Over Marlin | Over Humming | Over cuBLAS f16", &pairs)
}

pub fn f16(results: &Results) -> Result<String> {
    let pairs = [["qgemm-f16", CUBLAS], ["qgemm", CUBLAS], ["qgemm", LLAMA_CPP]];
    let speedups = "Over cuBLAS | With f32, over cuBLAS | With f32, over llama.cpp";
    by_batch(results, "f16", speedups, &pairs)
}

/// How near to the card's limits the largest Q4_0 matrix comes.
pub fn rates(results: &Results) -> Result<String> {
    let cases = [
        (1, "qgemm", "`gemv-dp2a`"),
        (1, LLAMA_CPP, LLAMA_CPP),
        (512, "qgemm-dp4a", "`gemm-dp4a`"),
        (512, LLAMA_CPP, LLAMA_CPP),
        (512, "qgemm", "`gemm-wgmma`"),
    ];
    let rows = cases.map(|(tokens, implementation, name)| {
        let row = results.shapes(SUITE, &series("Q4_0", tokens), implementation)?[3];
        let (rate, share) = (format!("{:.0}", row.tflop_per_s()), results.share(row)?);
        Ok(vec![tokens.to_string(), name.into(), time(row.microseconds), share, rate])
    });
    table("M | Q4_0, 28672×8192 | Microseconds | Of read bandwidth | TOP/s", rows)
}
