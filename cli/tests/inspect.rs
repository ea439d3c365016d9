//! `qgemm inspect`, and the conventions of the whole program, as a user meets them.

use std::fs;

use qgemm::DType;
use qgemm::gguf::{Array, TensorView, Writer};
use safetensors::Dtype;
use serde_json::json;

use crate::support::{Folder, Run, assert_has_row};

const HOSTILE_NAME: &str = "a\x1b[2J\n\u{9b}";

/// A folder that holds `model.gguf`.
fn folder_with_model() -> Folder {
    let mut writer = Writer::new();
    writer.add_metadata("template", "x".repeat(1000)).unwrap();
    writer.add_metadata("eps", 1e-5_f32).unwrap();
    writer.add_metadata("ids", Array::I32((-1..99).collect())).unwrap();
    writer.add_metadata(HOSTILE_NAME, HOSTILE_NAME).unwrap();
    let tensors = [
        TensorView::new(HOSTILE_NAME, DType::F32, &[4], &[0; 16]),
        TensorView::new("up", DType::Q4_0, &[2, 64], &[0; 72]),
        TensorView::new("down", DType::Q4_0, &[1, 32], &[0; 18]),
    ];
    tensors.into_iter().for_each(|tensor| writer.add_tensor(tensor.unwrap()).unwrap());
    let folder = Folder::new();
    folder.save("model.gguf", &writer);
    folder
}

#[test]
fn text_is_abbreviated_and_escaped() {
    let (text, notices) = folder_with_model().qgemm("inspect model.gguf").exits_with(0);
    assert_eq!(notices, "");
    let expected = [
        &format!("template string \"{}...\"", "x".repeat(60)),
        "eps f32 1e-5",
        "ids i32[100] [-1, 0, 1, 2, ...]",
        r"a\u{1b}[2J\n\u{9b} F32 [4] 16",
        "up Q4_0 [2, 64] 72",
        "Q4_0 2 160 90 90 B 4.50",
        "total 3 164 106 106 B 5.17",
    ];
    for row in expected {
        assert_has_row(&text, row);
    }
}

#[test]
fn json_is_whole_and_may_be_asked_for_on_either_side_of_the_subcommand() {
    let folder = folder_with_model();
    let text = folder.qgemm("--json inspect model.gguf").text();
    assert_eq!(text, folder.qgemm("inspect model.gguf --json").text());

    let report: serde_json::Value = serde_json::from_str(&text).unwrap();
    let ids: Vec<_> = (-1..99).collect();
    let metadata =
        json!({"template": "x".repeat(1000), "eps": 1e-5, "ids": ids, HOSTILE_NAME: HOSTILE_NAME});
    assert_eq!(report["metadata"], metadata);
    let up = json!({"name": "up", "type": "Q4_0", "shape": [2, 64], "bytes": 72});
    assert_eq!(report["tensors"][1], up);
    let q4_0 = json!({"type": "Q4_0", "tensors": 2, "values": 160, "bytes": 90});
    assert_eq!(report["types"][0], q4_0);
    assert_eq!(report["total"], json!({"tensors": 3, "values": 164, "bytes": 106}));
}

#[test]
fn a_safetensors_model_is_listed_whole_with_types_that_gguf_lacks() {
    let folder = Folder::new();
    let header = r#"{"__metadata__": {"format": "pt"},
        "mask": {"dtype": "BOOL", "shape": [1, 1, 1, 1, 3], "data_offsets": [0, 3]}}"#;
    let first = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[1; 3]].concat();
    folder.write("m-1-of-2.safetensors", first);
    let (text, notices) = folder.qgemm("inspect m-1-of-2.safetensors").exits_with(0);
    assert_has_row(&notices, "a shard is left out: m-2-of-2.safetensors:");
    assert_has_row(&text, "format string \"pt\"");
    assert_has_row(&text, "mask BOOL [1, 1, 1, 1, 3] 3");

    folder.write_safetensors("m-2-of-2.safetensors", &[("up", Dtype::BF16, &[2, 4], &[0; 16])]);
    let report = folder.qgemm("inspect .").json(0);
    assert_eq!(report["files"], json!(["./m-1-of-2.safetensors", "./m-2-of-2.safetensors"]));
    assert_eq!([&report["format"], &report["version"]], [&json!("safetensors"), &json!(null)]);
    assert_eq!(report["types"][0], json!({"type": "BF16", "tensors": 1, "values": 8, "bytes": 16}));
    assert_eq!(report["total"], json!({"tensors": 2, "values": 11, "bytes": 19}));
}

#[test]
fn bad_input_gets_one_line_with_the_file_and_the_cause() {
    let folder = folder_with_model();
    let model = fs::read(folder.path("model.gguf")).unwrap();
    folder.write("cut.gguf", &model[..model.len() - 40]);
    folder.write("page.gguf", "<html>");
    let cases = [("cut.gguf", "truncated"), ("page.gguf", "not a GGUF"), ("no.gguf", "os error 2")];
    for (file, cause) in cases {
        folder.qgemm("inspect").arg(file).is_refused(&[&format!("error: {file}: "), cause]);
    }
}

#[test]
fn a_closed_pipe_ends_the_program_quietly() {
    let folder = folder_with_model();
    for args in ["inspect model.gguf", "inspect model.gguf --json"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(folder.qgemm(args).stdout(writer).exits_with(0).1, "");
    }
}
