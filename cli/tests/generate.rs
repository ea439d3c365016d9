//! `qgemm generate`.

use models::synthetic::{Shape, Synthetic};
use models::{Model, Session};
use qgemm::{Device, DeviceSpec};
use serde_json::json;

use crate::support::{Folder, Run, model_folder, sample_folder};

#[test]
fn each_token_is_the_likeliest_after_those_before_it() {
    let (folder, cpu) = (model_folder(), Device::open(DeviceSpec::Cpu).unwrap());
    // The logits are spread by about 1, and the kernels' rounding may settle a near tie either way.
    for (file, device, tie) in [
        ("gpt2.gguf", "cpu", 0.0),
        ("llama.gguf", "cpu", 0.0),
        ("gpt2.gguf", "sim", 0.03),
        ("llama.gguf", "sim", 0.03),
    ] {
        let report =
            folder.qgemm(&format!("generate {file} --prompt the -n 3 --device {device}")).json(0);
        let (model, mut text) =
            (Model::load(&cpu, &folder.read_gguf(file)).unwrap(), vec![257, 101]);
        assert_eq!(report["prompt"], json!(text));
        for index in 0..3 {
            let logits = Session::new(&model, 8).unwrap().feed(&text).unwrap();
            let token = report["tokens"][index].as_u64().unwrap();
            assert!(logits.iter().all(|&other| other <= logits[token as usize] + tie), "{report}");
            text.push(token as u32);
        }
        assert_eq!([&report["stop"], &report["seed"]], [&json!("length"), &json!(null)]);
        for speed in ["prompt_tokens_per_s", "tokens_per_s"] {
            assert_eq!(report[speed].is_null(), device == "sim");
        }
    }
}

/// A model that says nothing but `token`.
fn repeating(token: usize) -> Folder {
    let (folder, mut model) = (Folder::new(), Synthetic::gpt2(Shape::TINY).unwrap());
    model.set_floats("output.bias", &[Shape::TINY.vocab_size], 0.0, 1.0).unwrap();
    let (.., bias) = model.tensors.get_mut("output.bias").unwrap();
    bias[4 * token..][..4].copy_from_slice(&1000_f32.to_le_bytes());
    model.save(&folder.path("m.gguf")).unwrap();
    folder
}

#[test]
fn text_goes_to_stdout_and_speed_to_stderr() {
    let (stdout, stderr) = repeating(257).qgemm("generate m.gguf -p a -n 3").exits_with(0);
    assert_eq!(stdout, "ththth\n");
    assert!(
        stderr.contains("generated 3 tokens at ") && !stderr.contains("device: sim"),
        "{stderr}"
    );

    let (stdout, stderr) = repeating(0x1b).simulated("generate m.gguf -p a -n 2").exits_with(0);
    assert_eq!(stdout, "\\u{1b}\\u{1b}\n");
    assert!(stderr.ends_with("read 1 token, and generated 2 tokens\n"), "{stderr}");
}

#[test]
fn it_stops_at_the_end_of_a_text_or_of_the_context() {
    for (token, text, stop) in [(256, "", "end"), (b'x'.into(), "xxx", "context")] {
        let report = repeating(token).qgemm("generate m.gguf -p ab --ctx 4 --device cpu").json(0);
        assert_eq!([&report["text"], &report["stop"]], [text, stop]);
    }
}

#[test]
fn a_seed_repeats_its_draws() {
    let folder = model_folder();
    let draw = |flags: &str| {
        folder.qgemm(&format!("generate llama.gguf -p a -n 8 --device cpu {flags}")).json(0)
    };
    let first = draw("--temp 2");
    assert_eq!(draw(&format!("--temp 2 --seed {}", first["seed"]))["tokens"], first["tokens"]);
    assert_ne!(draw("--temp 2 --seed 1")["tokens"], draw("--temp 2 --seed 2")["tokens"]);
    for only_the_likeliest in ["--temp 2 --top-k 1", "--temp 2 --top-p 0.0001"] {
        assert_eq!(draw(only_the_likeliest)["tokens"], draw("")["tokens"]);
    }
}

#[test]
fn bad_input_is_refused() {
    let folder = model_folder();
    for (key, name) in [("general.architecture", "mamba"), ("tokenizer.ggml.model", "t5")] {
        let mut model = Synthetic::llama(Shape::TINY).unwrap();
        model.set(key, name);
        model.save(&folder.path(&format!("{name}.gguf"))).unwrap();
    }
    let too_long = format!("llama.gguf -p {}", "a".repeat(65));
    let cases: [(&str, &[&str]); 9] = [
        ("no.gguf -p a", &["no.gguf"]),
        ("mamba.gguf -p a", &["mamba.gguf", "architecture \"mamba\" is not supported"]),
        ("t5.gguf -p a", &["t5.gguf", "tokenizer \"t5\" is not supported"]),
        ("llama.gguf -p abc --ctx 2", &["prompt", "3 tokens don't fit in a context of 2"]),
        (&too_long, &["prompt", "65 tokens don't fit in a context of 64"]),
        ("gpt2.gguf -p a --ctx 65", &["gpt2.gguf", "only 64 positions"]),
        ("llama.gguf --prompt=", &["the prompt has no tokens"]),
        ("llama.gguf -p a --temp -1", &["temperature"]),
        ("llama.gguf -p a --top-p 2", &["top-p"]),
    ];
    for (arguments, phrases) in cases {
        folder.simulated(&format!("generate {arguments}")).is_refused(phrases);
    }
    sample_folder()
        .simulated("generate sample.gguf -p a")
        .is_refused(&["tokenizer.ggml.model is missing"]);
    folder.simulated("generate llama.gguf -p a -n 0").is_misuse("--tokens");
}
