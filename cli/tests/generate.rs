//! `qgemm generate`.

use std::time::{Duration, Instant};

use models::synthetic::{Shape, Synthetic};
use models::{Model, Session};
use qgemm::gguf::{Array, Value};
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
    repeating_with(token, [])
}

/// The same, with these entries in its metadata.
fn repeating_with<const N: usize>(token: usize, entries: [(&str, Value); N]) -> Folder {
    let (folder, mut model) = (Folder::new(), Synthetic::gpt2(Shape::TINY).unwrap());
    model.set_floats("output.bias", &[Shape::TINY.vocab_size], 0.0, 1.0).unwrap();
    let (.., bias) = model.tensors.get_mut("output.bias").unwrap();
    bias[4 * token..][..4].copy_from_slice(&1000_f32.to_le_bytes());
    entries.into_iter().for_each(|(key, value)| model.set(key, value));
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

    let (_, stderr) = repeating(257).simulated("generate m.gguf -p a -n 2").exits_with(0);
    assert!(stderr.ends_with("read 1 token, and generated 2 tokens\n"), "{stderr}");
}

#[test]
fn a_pipe_gets_the_exact_text() {
    for byte in [b'\r', 0x1b] {
        let output =
            repeating(byte.into()).qgemm("generate m.gguf -p a -n 2 --device cpu").output();
        assert_eq!(output.unwrap().stdout, [byte, byte, b'\n']);
    }
}

#[test]
fn a_suppressed_token_is_never_picked() {
    let folder =
        repeating_with(257, [("tokenizer.ggml.suppress_tokens", Array::I32(vec![257]).into())]);
    let report = folder.qgemm("generate m.gguf -p a -n 1 --device cpu").json(0);
    assert!(report["tokens"][0].as_u64().is_some_and(|token| token != 257), "{report}");
}

#[test]
fn a_prompt_has_one_bos_and_no_eos() {
    let keys = ["tokenizer.ggml.add_bos_token", "tokenizer.ggml.add_eos_token"];
    let folder = repeating_with(257, keys.map(|key| (key, true.into())));
    for prompt in ["a", "<|endoftext|>a"] {
        let report =
            folder.qgemm(&format!("generate m.gguf -p {prompt} -n 1 --device cpu")).json(0);
        assert_eq!(report["prompt"], json!([256, 97]));
    }
}

#[test]
fn chat_goes_through_the_template_and_is_suggested() {
    let template = "{% for turn in messages %}{{ turn.content + eos_token }}{% endfor %}>";
    let folder = repeating_with(256, [("tokenizer.chat_template", template.into())]);
    let run = |flags| folder.qgemm(&format!("generate m.gguf --device cpu {flags}"));
    let report = run("--chat --system a -p b").json(0);
    assert_eq!(
        [&report["prompt"], &report["stop"]],
        [&json!([97, 256, 98, 256, 62]), &json!("end")]
    );

    assert!(run("-p b").exits_with(0).1.contains("add --chat"));
    assert!(!run("--chat -p b").exits_with(0).1.contains("--chat"));
    run("--system a -p b").is_misuse("--chat");
    let (_, stderr) = repeating(256).qgemm("generate m.gguf -p b --device cpu").exits_with(0);
    assert!(!stderr.contains("--chat"), "{stderr}");
}

#[test]
fn other_ways_to_write_a_model_give_the_same_tokens() {
    let folder = Folder::new();
    let plain = Synthetic::llama(Shape { heads: 4, vocab_size: 259, ..Shape::TINY }).unwrap();
    let tokens = |model: &Synthetic| {
        model.save(&folder.path("m.gguf")).unwrap();
        folder.qgemm("generate m.gguf -p a -n 3 --device cpu").json(0)["tokens"].clone()
    };
    let expected = tokens(&plain);
    for (key, value) in [
        ("llama.attention.head_count", Value::from(Array::I32(vec![4, 4]))),
        ("tokenizer.ggml.eos_token_id", 259_u32.into()),
    ] {
        let mut model = plain.clone();
        model.set(key, value);
        assert_eq!(tokens(&model), expected, "{key}");
    }
}

/// A search through the file for each tensor would take this minutes.
#[test]
fn many_layers_load_in_a_time_to_match() {
    const LAYERS: u32 = 10_000;
    let shape = Shape { layers: 1, width: 32, hidden: 32, heads: 1, ..Shape::TINY };
    let (folder, mut model) = (Folder::new(), Synthetic::llama(shape).unwrap());
    for (name, tensor) in
        model.tensors.clone().into_iter().filter(|(name, _)| name.starts_with("blk"))
    {
        let copy = |layer| (name.replace('0', &format!("{layer}")), tensor.clone());
        model.tensors.extend((1..LAYERS).map(copy));
    }
    model.set("llama.block_count", LAYERS);
    model.save(&folder.path("m.gguf")).unwrap();
    let started = Instant::now();
    Model::load(&Device::open(DeviceSpec::Cpu).unwrap(), &folder.read_gguf("m.gguf")).unwrap();
    assert!(started.elapsed() < Duration::from_secs(30));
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
    for narrowed in ["--seed 1 --top-k 30", "--seed 1 --top-p 0.9"] {
        let tokens = &draw(narrowed)["tokens"];
        assert_eq!(*tokens, draw(&format!("{narrowed} --temp 1"))["tokens"]);
        assert_ne!(*tokens, draw(&format!("{narrowed} --temp 0"))["tokens"]);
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
    let cases: [(&str, &[&str]); 10] = [
        ("no.gguf -p a", &["no.gguf"]),
        ("mamba.gguf -p a", &["mamba.gguf", "architecture \"mamba\" is not supported"]),
        ("t5.gguf -p a", &["t5.gguf", "tokenizer \"t5\" is not supported"]),
        ("llama.gguf -p abc --ctx 2", &["prompt", "3 tokens don't fit in a context of 2"]),
        (&too_long, &["prompt", "65 tokens don't fit in a context of 64"]),
        ("gpt2.gguf -p a --ctx 65", &["gpt2.gguf", "only 64 positions"]),
        ("llama.gguf --chat -p a", &["llama.gguf", "tokenizer.chat_template is missing"]),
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
