//! `qgemm dequantize`.

use qgemm::{DType, reference};
use serde_json::json;
use workload::real_weights;

use crate::support::{Folder, Run, SAMPLE_SHAPE, sample_folder, sample_values};

#[test]
fn the_values_are_the_references_on_each_device() {
    let folder = sample_folder();
    for (device, name) in [("sim", "f16"), ("sim", "q4_0"), ("sim", "q6_k"), ("cpu", "q5_1")] {
        let arguments =
            format!("dequantize sample.gguf --tensor {name} -o w.npy --device {device}");
        let dtype = name.to_uppercase();
        let report =
            json!({"device": device, "output": "w.npy", "type": dtype, "shape": SAMPLE_SHAPE});
        assert_eq!(folder.qgemm(&arguments).json(0), report);
        assert!(folder.read_npy("w.npy") == (SAMPLE_SHAPE.to_vec(), sample_values(name)));
    }
}

#[test]
fn a_large_tensor_keeps_its_order_and_shape() {
    let (folder, shape) = (Folder::new(), [3, 500, 768]);
    let blocks = real_weights(DType::Q4_K, [1500, 768], 1).unwrap();
    folder.write_gguf("m.gguf", &[("experts", DType::Q4_K, &shape, &blocks)]);
    let text = folder.qgemm("dequantize m.gguf --tensor experts -o w.npy --device cpu").text();
    assert_eq!(text, "wrote w.npy: float32 [3, 500, 768], from Q4_K\n");
    let values = reference::dequantize(DType::Q4_K, &blocks).unwrap();
    assert!(folder.read_npy("w.npy") == (shape.to_vec(), values));
}

#[test]
fn bad_input_is_refused() {
    let folder = sample_folder();
    let cases: [(&str, &[&str]); 5] = [
        ("no.gguf --tensor q4_0 -o w.npy", &["no.gguf"]),
        ("sample.gguf --tensor q4 -o w.npy", &["sample.gguf", "no tensor is named \"q4\""]),
        ("sample.gguf --tensor q8_1_bytes -o w.npy", &["sample.gguf", "can't dequantize I8"]),
        ("sample.gguf --tensor q4_0 -o sample.gguf", &["sample.gguf", "is an input"]),
        ("sample.gguf --tensor q4_0 -o no/w.npy", &["no/w.npy", "doesn't exist"]),
    ];
    for (arguments, phrases) in cases {
        folder.simulated(&format!("dequantize {arguments}")).is_refused(phrases);
    }
}
