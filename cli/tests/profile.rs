//! `qgemm profile`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Folder, Run, assert_has_row};

fn profile(arguments: &str) -> Value {
    Folder::new().qgemm(&format!("profile {arguments}")).json(0)
}

#[test]
fn the_naive_kernel_has_the_counts_that_its_source_implies() {
    let report = profile("sgemm-naive --batch 8 --shape 32x64");
    let launch = &report["launches"][0];
    // Eight warps take 64 steps. Each has one activation for all lanes, and 32 weights from 32 rows.
    let (activation, load, steps) = (&launch["lines"][0], &launch["lines"][1], 8 * 64);
    assert_eq!([&activation["requests"], &activation["sectors"]], [steps, steps]);
    assert_eq!(load["file"], "course/sgemm/naive.rs");
    assert_eq!([&load["requests"], &load["sectors"]], [steps, 32 * steps]);
    assert_eq!([&load["sectors_needed"], &load["idle_lanes"]], [4 * steps, 0]);
    assert_eq!(load["example"]["offsets"][3], 3 * 64 * 4);
    assert_eq!(
        launch["multiply_adds"],
        json!({"f32": 32 * steps, "f16": 0, "dp4a": 0, "tensor": 0})
    );
    assert_eq!(launch["footprint_bytes"], 4 * (8 * 64 + 32 * 64 + 8 * 32));
    assert_eq!(report["roofline"]["operations"], 2 * 8 * 32 * 64);
    assert_eq!(report["roofline"]["limit"], "L1");
}

#[test]
fn idle_lanes_barriers_and_conflicts_are_counted() {
    let launch = |arguments| profile(arguments)["launches"][0].take();
    let coalesced = launch("sgemm-coalesced --batch 1 --shape 8x64");
    let store = coalesced["lines"].as_array().unwrap().last().unwrap();
    assert_eq!([&store["requests"], &store["idle_lanes"]], [8, 8 * 31]);
    assert_eq!(coalesced["shuffles"], 8 * 5);
    assert_eq!(launch("sgemm-tiled --batch 32 --shape 32x64")["barriers"], 32 * 2 * 2);
    // Four consumer warps each load four vectors of activations, in four phases of four turns.
    assert_eq!(launch("step5 --shape 16x1024")["shared"]["bank_conflicts"], 4 * 4 * 4 * 3);
    assert_eq!(launch("step6 --shape 16x1024")["shared"]["bank_conflicts"], 0);
}

#[test]
fn every_kernel_has_a_profile() {
    let matmul = qgemm::MatmulKernel::ALL.iter().map(|kernel| kernel.name());
    let others = "plain-attention flash-mma flash-wgmma flash-pingpong split-kv add swiglu layer-norm softmax rope";
    for kernel in matmul.chain(others.split(' ')) {
        let mut command =
            Folder::new().qgemm(&format!("profile {kernel} --shape 16x128 --device sim"));
        let report = command.current_dir(".").env_remove("QGEMM_ARCH").json(0);
        let launches = report["launches"].as_array().unwrap();
        let bytes: u64 =
            launches.iter().map(|launch| launch["footprint_bytes"].as_u64().unwrap()).sum();
        assert!(bytes >= 16 * 128 / 2, "{kernel} must read its inputs, but touches {bytes} bytes");
    }
}

#[test]
fn a_trace_has_each_request_of_the_first_block() {
    assert!(profile("scale-chunks --shape 2x2048")["launches"][0]["trace"].is_null());
    let report = profile("scale-chunks --shape 2x2048 --trace");
    let trace = report["launches"][0]["trace"].as_array().unwrap();
    // Eight warps each load and store eight times.
    assert_eq!((trace.len(), &trace[0]["file"]), (8 * 2 * 8, &json!("course/scale.rs")));
    let address = |request: usize, lane: usize| trace[request]["addresses"][lane].as_u64().unwrap();
    assert_eq!([address(0, 1) - address(0, 0), address(1, 0) - address(0, 0)], [32, 4]);
    assert_eq!([&trace[0]["sectors"], &trace[16]["warp"]], [32, 1]);
}

#[test]
fn the_page_has_the_source_and_needs_no_other_file() {
    let folder = Folder::new();
    let mut command = folder.qgemm("profile step4 --shape 8x1024 --html page.html");
    assert_has_row(
        &command.text(),
        "line operation requests sectors needed wavefronts conflicts idle",
    );
    let page = fs::read_to_string(command.get_current_dir().unwrap().join("page.html")).unwrap();
    assert!(page.contains("staged.store_vector::&lt;8&gt;") && page.contains("<title>lanes [31]"));
    assert!(["src=", "href=", "url(", "<script"].iter().all(|outside| !page.contains(outside)));
}

#[test]
fn bad_requests_are_refused() {
    let folder = Folder::new();
    folder.qgemm("profile fastest").is_misuse("sgemm-naive");
    folder.qgemm("profile step2 --shape 0x128").is_misuse("two positive numbers");
    folder.qgemm("profile step2 --type q4_0").is_refused(&["step2 doesn't take Q4_0"]);
    folder.qgemm("profile gelu --batch 2").is_refused(&["no batch"]);
    folder.qgemm("profile plain --shape 4x33 --device sim").is_refused(&["can't run plain"]);
    folder.qgemm("profile plain --shape 4000000000x4000000000").is_refused(&["too large"]);
    folder.qgemm("profile sgemm-naive --batch 4096 --shape 4096x4096").is_refused(&["may be 2^29"]);
    folder.qgemm("profile sgemm-tiled --batch 1 --shape 8192x8192").is_refused(&["whole tiles"]);
    folder.qgemm("profile sum-tree --batch 2").is_refused(&["no batch"]);
    folder.qgemm("profile sum-tree --type f16").is_refused(&["only one type"]);
    folder.qgemm("profile hgemm-mma --shape 8x8 --device sim").is_refused(&["multiple of 64"]);
    folder.qgemm("profile plain --device cpu").is_refused(&["runs no kernels"]);
    folder.qgemm("profile plain --html nowhere/page.html").is_refused(&["doesn't exist"]);
}
