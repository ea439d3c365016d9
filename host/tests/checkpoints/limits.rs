//! No file takes memory, or makes a message, out of all proportion.

use std::fs::File;

use crate::fixtures::{INDEX, Layer, assert_refused, weights};

fn with_length(header: &str) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()
}

#[test]
fn json_over_the_limit_is_refused_unread() {
    let folder = Layer::new(32, 8, 32).saved("{}");
    for file in ["quantize_config.json", "model.safetensors"] {
        let path = folder.write(file, 100_000_001_u64.to_le_bytes());
        File::options().write(true).open(path).unwrap().set_len(200_000_000).unwrap();
        assert_refused(weights(folder.root()), "bytes are over the limit of 100000000");
    }
}

#[test]
fn deep_nesting_does_not_exhaust_the_stack() {
    let [open, close] = ["[", "]"].map(|bracket| bracket.repeat(100_000));
    Layer::new(32, 8, 32).assert_is_read_with(&format!(r#"{{"note": {open}{close}}}"#));
}

#[test]
fn messages_quote_only_a_little_of_a_long_string() {
    let long = "é".repeat(50_000);
    let header = |json: &str| ("model.safetensors", with_length(&json.replace("LONG", &long)));
    let text = |file, json: &str| (file, json.replace("LONG", &long).into_bytes());
    let files = [
        header(r#"{"w": {"dtype": "LONG"}}"#),
        header(r#"{"w": "LONG"}"#),
        header(r#"{"LONG": {"dtype": "I8", "shape": [1], "data_offsets": [0, 0]}}"#),
        text("quantize_config.json", r#"{"bits": "LONG"}"#),
        text("quantize_config.json", r#"{"format": "LONG"}"#),
        text("quantize_config.json", r#"{"dynamic": {"(LONG": {}}}"#),
        text(INDEX, r#"{"weight_map": {"w": "LONG"}}"#),
    ];
    for (file, contents) in files {
        let folder = Layer::new(32, 8, 32).saved("");
        folder.write(file, contents);
        let message = weights(&folder.path("model.safetensors")).unwrap_err().to_string();
        assert!(message.contains('é') && message.len() < 1000, "{} bytes", message.len());
    }
}
