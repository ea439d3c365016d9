//! No file takes memory, or makes a message, out of all proportion.

use std::fs::File;

use qgemm::safetensors::Safetensors;

use crate::fixtures::{Folder, INDEX, Layer, assert_refused, weights};

const ALLOCATED_PER_HEADER_BYTE: usize = 16;
const EMPTY: &str = r#""dtype":"I8","data_offsets":[0,0]"#;

fn with_length(header: &str) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()
}

fn members(count: usize, value: &str) -> String {
    (0..count).map(|key| format!("\"{key:x}\":{value}")).collect::<Vec<_>>().join(",")
}

#[test]
fn a_header_takes_a_small_multiple_of_its_size() {
    let (folder, zeros) = (Folder::new(), |count| vec!["0"; count].join(","));
    // Just past a power of two, a list has doubled its capacity.
    let headers = [
        (members(4097, &format!(r#"{{{EMPTY},"shape":[0]}}"#)), None),
        (members(1025, &format!(r#"{{{EMPTY},"shape":[{}]}}"#, zeros(64))), None),
        (format!(r#""w":{{{EMPTY},"shape":[0],"note":[{}]}}"#, ["[0]"; 50_000].join(",")), None),
        (format!(r#""w":{{{EMPTY},"shape":[{}]}}"#, zeros(100_000)), Some("than 64 dimensions")),
        (format!(r#""__metadata__":{{{}}}"#, members(65_537, r#""""#)), Some("than 65536 members")),
        (format!(r#""w":"{}""#, "\x7f".repeat(100_000)), Some("at line 1 column")),
    ];
    for (header, refusal) in headers {
        let path = folder.write("m.safetensors", with_length(&format!("{{{header}}}")));
        let counts = allocation_counter::measure(|| match refusal {
            Some(phrase) => assert_refused(Safetensors::open(&path).map(drop), phrase),
            None => drop(Safetensors::open(&path).unwrap()),
        });
        let (allocated, size) = (counts.bytes_max as usize, header.len());
        assert!(allocated <= ALLOCATED_PER_HEADER_BYTE * size, "{allocated} bytes for {size}");
    }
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
