//! `qgemm inspect`, and the conventions of the whole program, as a user meets them.

use std::fs::{self, File};
use std::process::{Command, Output};

use compat::DType;
use compat::gguf::{Array, TensorView, Writer};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

const HOSTILE_NAME: &str = "a\x1b[2J\n\u{9b}";

/// A folder that holds `model.gguf`.
fn folder_with_model() -> TempDir {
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
    let folder = tempdir().unwrap();
    writer.write_to(File::create(folder.path().join("model.gguf")).unwrap()).unwrap();
    folder
}

fn qgemm(folder: &TempDir, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_qgemm"));
    command.current_dir(folder).args(args);
    command
}

/// The stdout of a command that must succeed, with no notices and no raw control characters.
fn stdout_of(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert_eq!((status.code(), String::from_utf8(stderr).unwrap().as_str()), (Some(0), ""));
    let stdout = String::from_utf8(stdout).unwrap();
    assert!(stdout.lines().all(|line| !line.contains(char::is_control)), "{stdout:?}");
    stdout
}

#[test]
fn text_is_abbreviated_and_escaped() {
    let text = stdout_of(&mut qgemm(&folder_with_model(), &["inspect", "model.gguf"]));
    let rows: Vec<_> =
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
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
        assert!(rows.iter().any(|printed| printed == row), "no row {row:?} in\n{text}");
    }
}

#[test]
fn json_is_whole_and_may_be_asked_for_on_either_side_of_the_subcommand() {
    let folder = folder_with_model();
    let text = stdout_of(&mut qgemm(&folder, &["--json", "inspect", "model.gguf"]));
    assert_eq!(text, stdout_of(&mut qgemm(&folder, &["inspect", "model.gguf", "--json"])));

    let report: Value = serde_json::from_str(&text).unwrap();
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
fn bad_input_gets_one_line_with_the_file_and_the_cause() {
    let folder = folder_with_model();
    let model = fs::read(folder.path().join("model.gguf")).unwrap();
    fs::write(folder.path().join("cut.gguf"), &model[..model.len() - 40]).unwrap();
    fs::write(folder.path().join("page.gguf"), "<html>").unwrap();
    let cases = [("cut.gguf", "truncated"), ("page.gguf", "not a GGUF"), ("no.gguf", "os error 2")];
    for (file, cause) in cases {
        let Output { status, stdout, stderr } =
            qgemm(&folder, &["inspect", file]).output().unwrap();
        let stderr = String::from_utf8(stderr).unwrap();
        assert_eq!((status.code(), stdout.len(), stderr.lines().count()), (Some(1), 0, 1));
        assert!(stderr.starts_with(&format!("error: {file}: ")), "{stderr}");
        assert_eq!(stderr.matches(cause).count(), 1, "{stderr}");
    }
}

#[test]
fn a_closed_pipe_ends_the_program_quietly() {
    let folder = folder_with_model();
    for args in [&["inspect", "model.gguf"][..], &["inspect", "model.gguf", "--json"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(stdout_of(qgemm(&folder, args).stdout(writer)), "");
    }
}
