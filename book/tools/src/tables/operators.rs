//! The `limit`, `ops`, `attention` and `model` suites.

use anyhow::Result;

use super::results::{Results, Row};
use super::{ratio, table, time};

pub fn card(results: &Results) -> Result<String> {
    let (gpu, bandwidth) = (&results.gpu, results.bandwidth()?);
    Ok(format!(
        "On this card, an {gpu}, a kernel that only reads reaches **{bandwidth:.0} GB/s**.\n"
    ))
}

pub fn rowwise(results: &Results) -> Result<String> {
    let operators = ["add", "gelu", "gelu-tanh", "rms-norm", "layer-norm", "softmax", "rope"];
    let rows = operators.map(|operator| {
        let get = |size, name| results.get("ops", &format!("{operator} {size}x4096"), name);
        let mut cells = vec![format!("`{operator}`")];
        for size in ["f16 16384", "f32 1"] {
            let (ours, torch) = (get(size, "qgemm")?, get(size, "torch").ok());
            let figure = match size {
                "f32 1" => time(ours.microseconds),
                _ => format!("{:.0}", ours.gb_per_s()),
            };
            cells.extend([figure, ratio(torch.map(|torch| ours.speedup_over(torch)))]);
        }
        Ok(cells)
    });
    table(
        "Operator | GB/s on f16 16384×4096 | Over PyTorch | µs on f32 1×4096 | Over PyTorch",
        rows,
    )
}

/// Each case of causal attention, with its tokens and the size of its heads.
pub const PREFILLS: [(&str, u32, u32); 7] = [
    ("prefill s=2048", 2048, 128),
    ("prefill s=8192", 8192, 128),
    ("prefill s=8192 d=64", 8192, 64),
    ("prefill s=8192 d=256", 8192, 256),
    ("prefill s=8192 d=32", 8192, 32),
    ("prefill s=8192 d=72", 8192, 72),
    ("prefill s=8192 d=512", 8192, 512),
];

pub fn prefill(results: &Results) -> Result<String> {
    let rows = PREFILLS.map(|(case, tokens, size)| {
        let get = |name| results.get("attention", case, name);
        let (ours, peers) = (get("qgemm")?, [get("torch-flash").ok(), get("torch-cudnn").ok()]);
        let rate = |row: Option<Row>| {
            row.map(|row| format!("{:.0}", row.tflop_per_s())).unwrap_or_default()
        };
        let mut cells = vec![size.to_string(), tokens.to_string(), rate(Some(ours))];
        cells.extend(peers.map(rate));
        cells.extend(peers.map(|peer| ratio(peer.map(|peer| ours.speedup_over(peer)))));
        Ok(cells)
    });
    table(
        "Head size | Tokens | qgemm, TFLOP/s | PyTorch's flash | cuDNN | Over flash | Over cuDNN",
        rows,
    )
}

pub fn decode(results: &Results) -> Result<String> {
    let rows = [512, 8192, 32768].map(|keys| {
        let get = |name| results.get("attention", &format!("decode s={keys}"), name);
        let (ours, flash) = (get("qgemm")?, get("torch-flash")?);
        let speedup = ratio(Some(ours.speedup_over(flash)));
        Ok(vec![keys.to_string(), time(ours.microseconds), results.share(ours)?, speedup])
    });
    table("Keys | Microseconds | Of read bandwidth | Over PyTorch's flash", rows)
}

pub fn models(results: &Results) -> Result<String> {
    let cases = [("pp512", "A prompt of 512 (pp512)"), ("tg128", "Generating 128 (tg128)")];
    let rows = cases.map(|(case, name)| {
        let get = |name| results.get("model", case, name);
        let all = [get("llama.cpp")?, get("qgemm-ggml")?, get("qgemm")?];
        let mut cells = vec![name.to_owned(), format!("{:.0}", 1e6 / all[0].microseconds)];
        cells.extend(all[1..].iter().map(|row| {
            format!("{:.0} ({})", 1e6 / row.microseconds, ratio(Some(row.speedup_over(all[0]))))
        }));
        Ok(cells)
    });
    table("Tokens a second, 8B Q4_0 | llama.cpp's CUDA | llama.cpp on qgemm | qgemm alone", rows)
}
