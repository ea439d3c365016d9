//! `qgemm check`.

use bytemuck::cast_slice;
use qgemm::DType;
use serde_json::json;
use workload::{Precision, real_weights};

use crate::support::{Folder, Run, SAMPLE_SHAPE, assert_has_row, sample_folder};

#[test]
fn every_matrix_is_checked_at_every_batch_and_not_timed() {
    let report = sample_folder().simulated("check sample.gguf --batch 1,9").json(0);
    assert_eq!((&report["device"], &report["passed"]), (&json!("sim"), &json!(true)));
    let results = report["results"].as_array().unwrap();
    let rows: Vec<_> = results.iter().map(|row| json!([row["tensor"], row["batch"]])).collect();
    let sample = qgemm::gguf::sample();
    let names = sample.tensors().map(|tensor| tensor.name()).filter(|&name| name != "q8_1_bytes");
    assert_eq!(rows, Vec::from_iter(names.flat_map(|name| [json!([name, 1]), json!([name, 9])])));
    for row in results {
        assert_eq!(row["shape"], json!(SAMPLE_SHAPE));
        assert!(row["nmse"].as_f64().unwrap() < Precision::NMSE, "{row}");
        assert!(row["kernel"].is_string() && row["speed"].is_null(), "{row}");
    }
    let reason = "it holds I8 integers, not weights";
    let skipped = json!([{"tensor": "q8_1_bytes", "reason": reason, "holds_weights": false}]);
    assert_eq!(report["skipped"], skipped);
}

#[test]
fn few_rows_or_equal_rows_do_not_fail_by_chance() {
    // Each length of row meets other activations. With one token each, many would fail.
    for blocks in 1..=12 {
        let (folder, columns) = (Folder::new(), 32 * blocks);
        let row = real_weights(DType::Q4_0, [1, columns], 1).unwrap();
        folder.write_gguf(
            "m.gguf",
            &[
                ("one", DType::Q4_0, &[1, columns], &row),
                ("equal", DType::Q4_0, &[256, columns], &row.repeat(256)),
            ],
        );
        let text = folder.simulated("check m.gguf").text();
        assert_has_row(&text, "2 passed, 0 failed, 0 skipped;");
        assert!(!text.contains("µs"), "{text}");
    }
}

#[test]
fn a_failure_comes_after_the_report() {
    let folder = Folder::new();
    let [good, bad] = [[1.0, 2.0], [1.0, f32::NAN]];
    folder.write_gguf(
        "m.gguf",
        &[
            ("bad", DType::F32, &[1, 2], cast_slice(&bad)),
            ("good", DType::F32, &[1, 2], cast_slice(&good)),
        ],
    );
    let (text, stderr) = folder.simulated("check m.gguf").exits_with(1);
    assert_has_row(&text, "bad F32 [1, 2] 1 sgemm-split-k NaN NaN WRONG");
    assert_has_row(&text, "worst NMSE: NaN");
    assert_has_row(&text, "1 passed, 1 failed,");
    assert_has_row(&stderr, "error: m.gguf: 1 of 2 checks failed");
    assert_eq!(folder.simulated("check m.gguf").json(1)["passed"], false);
}

#[test]
fn a_file_with_nothing_to_check_fails_and_says_why() {
    let folder = Folder::new();
    folder.write_gguf(
        "m.gguf",
        &[
            ("bias", DType::F32, &[1], &[0; 4]),
            ("empty", DType::Q4_0, &[0, 32], &[]),
            ("a\x1b[2J", DType::Q8_K, &[1, 256], &[0; 292]),
        ],
    );
    let (text, stderr) = folder.simulated("check m.gguf").exits_with(1);
    assert_has_row(&text, "empty its shape, [0, 32], is empty");
    assert_has_row(&text, r"a\u{1b}[2J no kernel takes Q8_K weights");
    assert_has_row(&text, "0 passed, 0 failed, 2 skipped; 1 vector left out");
    assert_has_row(&stderr, "error: m.gguf: it has no matrix that can be checked");
}

#[test]
fn a_file_does_not_pass_with_weights_unchecked() {
    let folder = Folder::new();
    let good = ("good", DType::F32, &[1, 2][..], cast_slice(&[1.0_f32, 2.0]));
    folder.write_gguf("m.gguf", &[good, ("other", DType::Q8_K, &[1, 256], &[0; 292])]);
    let (_, stderr) = folder.simulated("check m.gguf").exits_with(1);
    assert_has_row(&stderr, "error: m.gguf: 1 of 2 matrices could not be checked");
    assert_eq!(folder.simulated("check m.gguf").json(1)["passed"], false);
}

#[test]
fn every_expert_of_a_stack_is_checked() {
    let folder = Folder::new();
    for (last, code) in [(4.0, 0), (f32::NAN, 1)] {
        let values = [1.0, 2.0, 3.0, last];
        folder.write_gguf("m.gguf", &[("experts", DType::F32, &[2, 1, 2], cast_slice(&values))]);
        let row = &folder.simulated("check m.gguf").json(code)["results"][0];
        assert_eq!((&row["shape"], &row["passed"]), (&json!([2, 1, 2]), &json!(code == 0)));
    }
}

#[test]
fn the_cpu_says_that_it_checks_no_kernels() {
    let (_, stderr) = sample_folder().qgemm("check sample.gguf --device cpu").exits_with(0);
    assert_has_row(&stderr, "cpu runs no kernels,");
}

#[test]
fn bad_input_is_refused() {
    let folder = sample_folder();
    folder.write("page.gguf", "<html>");
    folder.simulated("check page.gguf").is_refused(&["page.gguf", "not a GGUF"]);
    folder.simulated("check sample.gguf --batch 1,0").is_misuse("invalid value '0'");
}
