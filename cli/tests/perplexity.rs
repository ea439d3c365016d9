//! `qgemm perplexity`.

use models::synthetic::{Shape, Synthetic};
use models::{Model, Perplexity, Session, Tokenizer};
use qgemm::{Device, DeviceSpec};

use crate::support::{Folder, Run, model_folder};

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

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn a_byte_order_mark_names_the_encoding_and_is_not_scored() {
    let (folder, text) = (model_folder(), "a quick 🦊, né brown");
    let score = |bytes: &[u8]| {
        folder.write("t.txt", bytes);
        folder.qgemm("perplexity llama.gguf --file t.txt --ctx 8 --device cpu").json(0)
    };
    let (expected, marked) = (score(text.as_bytes()), format!("\u{feff}{text}"));
    for bytes in [utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes), marked.into()]
    {
        assert_eq!(score(&bytes), expected);
    }
}

#[test]
fn the_logits_of_a_chunk_are_never_all_held() {
    const CONTEXT: usize = 1024;
    let shape =
        Shape { layers: 1, width: 32, hidden: 32, heads: 1, vocab_size: 2048, ..Shape::TINY };
    let folder = Folder::new();
    Synthetic::llama(shape).unwrap().save(&folder.path("m.gguf")).unwrap();
    let file = folder.read_gguf("m.gguf");
    let model = Model::load(&Device::open(DeviceSpec::Cpu).unwrap(), &file).unwrap();
    let text = TEXT.repeat(2 * CONTEXT / TEXT.len() + 1);
    let chunks = Perplexity::new(&Tokenizer::from_gguf(&file).unwrap(), &text, CONTEXT).unwrap();
    let (mut session, mut estimate) = (Session::new(&model, CONTEXT).unwrap(), None);

    let held = allocation_counter::measure(|| {
        estimate = chunks.measure_session(&mut session, |_| {}).ok();
    });
    let all_logits = CONTEXT / 2 * shape.vocab_size * size_of::<f32>();
    assert!((held.bytes_max as usize) < all_logits, "{held:?}");
    let whole_chunks = |tokens: &[u32], scored| {
        session.truncate(0);
        session.feed_for(tokens, scored)
    };
    assert_eq!(estimate, Some(chunks.measure(whole_chunks, |_| {}).unwrap()));
}

#[test]
fn bad_input_is_refused() {
    let folder = model_folder();
    folder.write("t.txt", TEXT.repeat(8));
    folder.write("latin1.txt", b"caf\xe9");
    folder.write("cut.txt", b"\xff\xfea\0b");
    folder.write("unmarked.txt", utf16(&TEXT.repeat(8), u16::to_le_bytes));
    let cases: [(&str, &[&str]); 7] = [
        ("--file no.txt", &["no.txt"]),
        ("--file latin1.txt", &["latin1.txt", "not valid UTF-8"]),
        ("--file cut.txt", &["cut.txt", "not valid UTF-16LE"]),
        ("--file unmarked.txt --ctx 8", &["unmarked.txt", "NUL"]),
        ("--file t.txt", &["t.txt", "has 144 tokens", "two contexts of 512"]),
        ("--file t.txt --ctx 2", &["at least 3 tokens"]),
        ("--file t.txt --ctx 65", &["gpt2.gguf", "only 64 positions"]),
    ];
    for (arguments, phrases) in cases {
        folder.simulated(&format!("perplexity gpt2.gguf {arguments}")).is_refused(phrases);
    }
}
