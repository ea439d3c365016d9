//! `qgemm kernels`.

use qgemm::MatmulKernel;
use serde_json::json;

use crate::support::{Folder, Run, assert_has_row};

#[test]
fn text_lists_every_kernel_with_its_idea() {
    let text = Folder::new().qgemm("kernels").text();
    for kernel in MatmulKernel::ALL {
        assert_has_row(&text, kernel.name());
        assert!(text.contains(kernel.summary()), "{text}");
    }
    qgemm::AttentionKernel::ALL
        .iter()
        .for_each(|kernel| assert_has_row(&text, &format!("{kernel} {}", kernel.summary())));
    assert_has_row(&text, "quantize writes Q4_0,");
}

#[test]
fn json_gives_the_types() {
    let report = Folder::new().qgemm("kernels").json(0);
    let kernels = report["matmul"].as_array().unwrap();
    let float = kernels.iter().find(|kernel| kernel["name"] == "float").unwrap();
    assert_eq!(float["types"], json!(["F32", "F16", "BF16", "F8_E4M3"]));
    let takes = |op: &str, dtype: &str| report[op].as_array().unwrap().contains(&json!(dtype));
    assert!(takes("quantize", "Q4_0") && takes("dequantize", "Q6_K") && !takes("quantize", "F32"));
}

#[test]
fn ptx_is_that_of_the_named_kernel_alone() {
    let folder = Folder::new();
    let ptx = folder.qgemm("kernels --ptx gemv-dp4a --type q8_0 --shape 16x256").text();
    assert_eq!(ptx.matches(".visible .entry gemv_dp4a_").count(), 1, "{ptx}");
    assert!(ptx.matches(".entry").count() == 1 && ptx.contains("dp4a.s32.s32"), "{ptx}");
    // This one's first launch quantizes the activations.
    let report = folder.qgemm("kernels --ptx plain --shape 16x256").json(0);
    assert!(report["entry"].as_str().unwrap().starts_with("plain_"), "{report}");
    // Simulating this would take hours.
    let report = folder.qgemm("kernels --ptx sgemm-naive --batch 4096 --shape 4096x4096").json(0);
    assert_eq!(report["entry"], "sgemm_naive");
    folder.qgemm("kernels --ptx step8").is_misuse("step7");
    folder.qgemm("kernels --shape 16x256").is_misuse("--ptx");
}
