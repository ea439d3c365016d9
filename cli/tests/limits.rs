//! Under caps on memory and processor time, commands end with a result or an error.

use std::fs::File;
use std::process::Command;

use serde_json::json;

use crate::support::{Folder, Run, assert_has_row};

const MIB: usize = 1 << 20;

/// The program with `arguments`, and at most `mib` of memory that it can write to.
fn capped(folder: &Folder, mib: usize, arguments: &str) -> Command {
    folder.shell(&format!(r#"ulimit -t 60; ulimit -d {}; exec "$0" {arguments}"#, mib * 1024))
}

/// Appends zeros that take no room on the disk.
fn extend(folder: &Folder, file: &str, bytes: usize) {
    let file = File::options().write(true).open(folder.path(file)).unwrap();
    file.set_len(file.metadata().unwrap().len() + bytes as u64).unwrap();
}

#[track_caller]
fn assert_runs_out(command: &mut Command, file: &str) {
    let (_, stderr) = command.exits_with(1);
    assert_has_row(&stderr, &format!("error: {file}:"));
    assert!(stderr.contains("out of memory on the host"), "{stderr}");
}

#[test]
fn an_npy_file_that_does_not_fit_is_an_error() {
    let folder = Folder::new();
    for (file, descr) in [("x.npy", "<f4"), ("ids.npy", "<i4")] {
        folder.write_raw_npy(file, descr, &[256 * MIB], &[]);
        extend(&folder, file, 1024 * MIB);
    }
    folder.write_npy("table.npy", &[1, 1], &[0.0]);
    let cases = [
        ("quantize x.npy --type q4_0", "x.npy"),
        ("op relu x.npy", "x.npy"),
        ("op relu - < x.npy", "-"),
        ("op get-rows table.npy ids.npy", "ids.npy"),
    ];
    for (arguments, file) in cases {
        assert_runs_out(&mut capped(&folder, 100, &format!("{arguments} -o out")), file);
    }
}

#[test]
fn quantized_tensors_that_do_not_fit_are_an_error() {
    let (folder, bytes) = (Folder::new(), 1024 * MIB);
    let w = json!({"dtype": "F16", "shape": [bytes / 2048, 1024], "data_offsets": [0, bytes]});
    let header = json!({"w": w}).to_string();
    let length = (header.len() as u64).to_le_bytes();
    folder.write("m.safetensors", [&length, header.as_bytes()].concat());
    extend(&folder, "m.safetensors", bytes);
    let arguments = "quantize m.safetensors --type q8_0 -o out.gguf";
    assert_runs_out(&mut capped(&folder, 100, arguments), "m.safetensors");
}

#[test]
fn threads_that_cannot_start_are_an_error() {
    let folder = Folder::new();
    folder.write_npy("x.npy", &[32], &[1.0; 32]);
    for arguments in ["--device sim", "op relu x.npy -o y.npy", "quantize x.npy --type q4_0 -o y"] {
        let mut command = capped(&folder, 100, arguments);
        command
            .env("RUST_MIN_STACK", (1024 * MIB).to_string())
            .is_refused(&["can't start threads"]);
    }
}

#[test]
fn a_simulator_without_memory_is_an_error() {
    // The tour's blocks have hundreds of threads, each with a stack of half a megabyte.
    let folder = Folder::new();
    let mut command = capped(&folder, 100, "--device sim");
    let (_, stderr) = command.env("RAYON_NUM_THREADS", "2").exits_with(1);
    assert!(stderr.contains("the simulator ran out of resources"), "{stderr}");
}
