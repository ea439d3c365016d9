//! `qgemm` with no command.

use qgemm::{DType, MatmulKernel};
use serde_json::{Value, json};
use workload::Precision;

use crate::support::{Folder, Run, SAMPLE_SHAPE, assert_has_row};

fn q4_0_kernels() -> impl Iterator<Item = &'static str> {
    MatmulKernel::ALL
        .iter()
        .filter(|kernel| kernel.supports(DType::Q4_0))
        .map(|kernel| kernel.name())
}

#[test]
fn the_simulator_shows_every_kernel_and_no_speed() {
    let text = Folder::new().qgemm("--device sim").text();
    assert!(text.contains("SmolLM2-135M-Instruct (by Hugging Face, Apache-2.0)"), "{text}");
    assert_has_row(&text, "Q4_0 0.56 3.6× less 8.9% the same bytes as llama.cpp's");
    q4_0_kernels().for_each(|kernel| assert_has_row(&text, kernel));
    (1..=7).for_each(|step| assert_has_row(&text, &format!("step{step}")));
    assert!(["µs", "GB/s", "TOP/s", "WRONG"].iter().all(|word| !text.contains(word)), "{text}");
    assert_has_row(&text, "qgemm check MODEL.gguf");
}

#[test]
fn json_has_the_figures() {
    let report = Folder::new().qgemm("--device sim").json(0);
    assert_eq!((&report["device"], &report["passed"]), (&json!("sim"), &json!(true)));

    let formats = report["quantization"]["formats"].as_array().unwrap();
    let format = |name| formats.iter().find(|format| format["type"] == name).unwrap();
    assert_eq!(format("Q4_0")["bytes_per_weight"], 18.0 / 32.0);
    assert_eq!(format("Q4_0")["same_bytes_as_llama_cpp"], true);
    assert_eq!(format("Q4_K")["same_bytes_as_llama_cpp"], Value::Null);
    assert!(format("Q8_0")["nmse"].as_f64().unwrap() < format("Q4_0")["nmse"].as_f64().unwrap());

    assert_eq!(report["matmul"]["shape"], json!(SAMPLE_SHAPE));
    let results = report["matmul"]["results"].as_array().unwrap();
    let ran: Vec<_> = results.iter().map(|result| result["kernel"].as_str().unwrap()).collect();
    assert_eq!(ran, q4_0_kernels().chain(q4_0_kernels()).collect::<Vec<_>>());
    let steps = report["ladder"]["results"].as_array().unwrap();
    assert!(
        steps
            .iter()
            .map(|step| step["kernel"].clone())
            .eq((1..=7).map(|step| json!(format!("step{step}"))))
    );
    for result in results.iter().chain(steps) {
        let nmse = result["nmse"].as_f64().unwrap();
        let kernel: MatmulKernel = result["kernel"].as_str().unwrap().parse().unwrap();
        let limit =
            if kernel.rounds_to_bytes() { Precision::NMSE_OF_BYTES } else { Precision::NMSE };
        assert!(0.0 < nmse && nmse < limit && result["speed"].is_null(), "{result}");
    }
}

#[test]
fn the_cpu_says_that_no_kernels_run() {
    let folder = Folder::new();
    assert!(folder.qgemm("--device cpu").text().contains("No kernels run on cpu"));
    assert_eq!(folder.qgemm("--device cpu").json(0).get("matmul"), Some(&Value::Null));
}
