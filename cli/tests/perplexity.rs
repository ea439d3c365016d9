//! `qgemm perplexity`.

use models::{Model, Session};
use qgemm::{Device, DeviceSpec};

use crate::support::{Run, model_folder};

/// Two chunks of 8 tokens, and some left over.
const TEXT: &str = "a quick brown fox!";

#[test]
fn the_second_half_of_each_chunk_is_scored() {
    let folder = model_folder();
    folder.write("t.txt", TEXT);
    let model =
        Model::load(&Device::open(DeviceSpec::Cpu).unwrap(), &folder.read_gguf("llama.gguf"));
    let (model, tokens) = (model.unwrap(), Vec::from_iter(TEXT.bytes().map(u32::from)));
    let surprises = [5, 6, 7, 13, 14, 15].map(|next| {
        let logits = Session::new(&model, 8).unwrap().feed(&tokens[next / 8 * 8..next]).unwrap();
        let total: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
        total.ln() - f64::from(logits[tokens[next] as usize])
    });
    let expected = (surprises.iter().sum::<f64>() / 6.0).exp();

    let command = "perplexity llama.gguf --file t.txt --ctx 8";
    for (device, tolerance) in [("cpu", 1e-5), ("sim", 0.01)] {
        let report = folder.qgemm(&format!("{command} --device {device}")).json(0);
        let found = report["perplexity"].as_f64().unwrap();
        assert!((found / expected - 1.0).abs() < tolerance, "{found} on {device}, not {expected}");
        assert_eq!([&report["context"], &report["chunks"], &report["scored_tokens"]], [8, 2, 6]);
    }
    let (stdout, stderr) = folder.qgemm(command).exits_with(0);
    assert!(stdout.starts_with("perplexity ") && stdout.ends_with("6 tokens in 2 chunks of 8\n"));
    assert!(!stderr.contains("device: sim"), "{stderr}");
}

#[test]
fn bad_input_is_refused() {
    let folder = model_folder();
    folder.write("t.txt", TEXT.repeat(8));
    folder.write("latin1.txt", b"caf\xe9");
    let cases: [(&str, &[&str]); 5] = [
        ("--file no.txt", &["no.txt"]),
        ("--file latin1.txt", &["latin1.txt", "UTF-8"]),
        ("--file t.txt", &["t.txt", "has 144 tokens", "two contexts of 512"]),
        ("--file t.txt --ctx 2", &["at least 3 tokens"]),
        ("--file t.txt --ctx 65", &["gpt2.gguf", "only 64 positions"]),
    ];
    for (arguments, phrases) in cases {
        folder.simulated(&format!("perplexity gpt2.gguf {arguments}")).is_refused(phrases);
    }
}
