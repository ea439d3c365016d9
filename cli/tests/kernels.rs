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
    assert_eq!(float["types"], json!(["F32", "F16", "BF16"]));
    let takes = |op: &str, dtype: &str| report[op].as_array().unwrap().contains(&json!(dtype));
    assert!(takes("quantize", "Q4_0") && takes("dequantize", "Q6_K") && !takes("quantize", "F32"));
}
